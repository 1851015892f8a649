// Forms Kronecker products on our kernels, for kron, outer, bkron and addkron.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::kron {

// `out` has the product's shape and the promoted dtype, and is not empty. `a` is taken to have
// `a_trailing` more dimensions of size 1 at its end.
void multiply(const runtime::Target& target, const at::Tensor& out, const at::Tensor& a,
              const at::Tensor& b, int64_t a_trailing = 0);

// Why gems::enable leaves that product with PyTorch, or null. `sizes` are its result's.
const char* why_aten(const runtime::Target& target, c10::IntArrayRef sizes, const at::Tensor& a,
                     const at::Tensor& b, int64_t a_trailing = 0);

// The same as `multiply` for the last two dimensions, where the others broadcast.
void multiply_batches(const runtime::Target& target, const at::Tensor& out, const at::Tensor& a,
                      const at::Tensor& b);

// beta * self + alpha * kron(a, b). `out` may be `self`. It has the promoted dtype, or else is of
// 16 bits, as `self` is, where that dtype is fp32.
void multiply_add(const runtime::Target& target, const at::Tensor& out, const at::Tensor& self,
                  const at::Tensor& a, const at::Tensor& b, const at::Scalar& beta,
                  const at::Scalar& alpha);

}  // namespace gems::ops::kron
