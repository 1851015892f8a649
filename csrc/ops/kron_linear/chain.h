// kron_linear as one batched product for each factor, on any device and under any transform.
//
// With a token seen as a tensor that has a dimension for each factor, a factor acts along its own
// dimension and leaves it in its place. So nothing is transposed between the steps.
#pragma once

#include "dispatch/autograd.h"

namespace gems::ops::kron_linear {

// The arguments have been checked. The result goes to `out` if that is defined, and contiguous.
at::Tensor chain(const at::Tensor& input, at::TensorList factors,
                 const std::optional<at::Tensor>& bias, const at::Tensor& out = {});

// The gradients of the operands in `wanted`, in its order: 0 is the input, and then the factors.
dispatch::Tensors chain_gradients(const at::Tensor& grad, const at::Tensor& input,
                                  at::TensorList factors, c10::IntArrayRef wanted);

// The numbers of factors of these shapes, in the order that they are applied.
std::vector<int64_t> chain_order(c10::SymIntArrayRef rows, c10::SymIntArrayRef columns);

}  // namespace gems::ops::kron_linear
