// kron_linear with two factors that fit on chip. Each function returns false, with nothing
// done, for any other call. No tensor is empty.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::kron_linear {

// `out` is contiguous. `bias` may be undefined.
bool fused(const runtime::Target& target, const at::Tensor& out, const at::Tensor& input,
           at::TensorList factors, const at::Tensor& bias);

// Writes those of `gradients` that are defined, which are contiguous.
bool fused_gradients(const runtime::Target& target, const at::Tensor& grad, const at::Tensor& input,
                     at::TensorList factors, at::TensorList gradients);

}  // namespace gems::ops::kron_linear
