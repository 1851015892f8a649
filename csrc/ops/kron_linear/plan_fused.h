// Chooses between kron_linear's chain and its kernels for two factors that fit on chip. Each
// function returns false, with nothing done, where the chain is to do the call.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::kron_linear {

// `out` is contiguous, and not empty. `bias` may be undefined.
bool fused(const runtime::Target& target, const at::Tensor& out, const at::Tensor& input,
           at::TensorList factors, const at::Tensor& bias);

// Writes those of the two factors' `gradients` that are defined, which are contiguous. `grad` is
// not empty. The caller forms the input's gradient too, `with_input`.
bool fused_gradients(const runtime::Target& target, const at::Tensor& grad, const at::Tensor& input,
                     at::TensorList factors, at::TensorList gradients, bool with_input);

}  // namespace gems::ops::kron_linear
