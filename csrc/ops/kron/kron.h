// What kron's operators offer to one another and to outer.
#pragma once

#include "dispatch/autograd.h"
#include "dispatch/result.h"

namespace gems::ops::kron {

// The shorter shape gets leading 1s, and sizes multiply. Throws if the result would overflow.
c10::SymDimVector product_sizes(const char* op, c10::SymIntArrayRef a, c10::SymIntArrayRef b);

// Broadcasts all but the last `own` of `sizes` with the leading dimensions of a batch of matrices.
// False if they do not broadcast.
bool broadcast_batch(c10::SymDimVector& sizes, int64_t own, const at::Tensor& matrices);

// The promoted dtype. Throws for one that is not supported.
at::ScalarType promoted(const char* op, std::initializer_list<at::ScalarType> dtypes);

// Throws if such a result would be too large to address.
dispatch::Result checked_result(const char* op, c10::SymDimVector sizes, at::ScalarType dtype);

// The result of multiplying the two tensors' dtypes into `sizes`.
inline dispatch::Result promoted_result(const char* op, c10::SymDimVector sizes,
                                        const at::Tensor& a, const at::Tensor& b) {
  return checked_result(op, std::move(sizes), promoted(op, {a.scalar_type(), b.scalar_type()}));
}

// kron on ATen's kernels, with the factors cast to `dtype` first.
at::Tensor multiply_on_aten(const at::Tensor& a, const at::Tensor& b, at::ScalarType dtype);

// alpha (kron(da, b) + kron(a, db)), leaving out the terms whose change is undefined. Each is
// scaled before it is rounded.
at::Tensor differential(const at::Tensor& a, const at::Tensor& da, const at::Tensor& b,
                        const at::Tensor& db, const at::Scalar& alpha);

}  // namespace gems::ops::kron
