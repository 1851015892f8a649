// The gradients of Kronecker products, as operators. Each factor's gradient reads the other factor,
// and is undefined where that is. Both have the incoming gradient's dtype.
#pragma once

#include "dispatch/result.h"
#include "dispatch/saved.h"

namespace gems::ops::kron {

// gems::_kron_backward: the gradients of a and b, times alpha.
dispatch::Tensors gradients(const at::Tensor& grad, const at::Tensor& a, const at::Tensor& b,
                            c10::SymIntArrayRef a_sizes, c10::SymIntArrayRef b_sizes,
                            const at::Scalar& alpha = 1);

// bkron's: gems::_bkron_backward where one pass pays, and otherwise a matrix product for each.
dispatch::Tensors batch_gradients(const at::Tensor& grad, const at::Tensor& a, const at::Tensor& b,
                                  c10::SymIntArrayRef a_sizes, c10::SymIntArrayRef b_sizes);

// The checks that the two operators share. `product` is the shape that `grad` must have.
dispatch::ResultPair check_gradients(const char* op, const at::Tensor& grad,
                                     const std::optional<at::Tensor>& a,
                                     const std::optional<at::Tensor>& b,
                                     c10::SymIntArrayRef a_sizes, c10::SymIntArrayRef b_sizes,
                                     c10::SymIntArrayRef product);

}  // namespace gems::ops::kron
