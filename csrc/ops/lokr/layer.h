// A layer with an adapter, and its gradients, in two forms. The arguments have been checked.
#pragma once

#include "ops/lokr/adapter.h"
#include "runtime/target.h"

namespace gems::ops::lokr {

// On gems' kernels, with the weight's product on ATen's. Gradients are undefined where they are not
// wanted, and at least one parameter's is.
bool suits_kernels(const at::Tensor& input, const Adapter& adapter);
at::Tensor multiply(const runtime::Target& target, c10::IntArrayRef sizes, const at::Tensor& input,
                    const at::Tensor& weight, const at::Tensor& addend, const Adapter& adapter);
dispatch::Tensors differentiate(const runtime::Target& target, const at::Tensor& grad,
                                const at::Tensor& input, const at::Tensor& weight,
                                const Adapter& adapter, const dispatch::Wanted& wanted);

// From calls of other operators, and so on any device, under vmap, and with derivatives.
at::Tensor composed(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& addend,
                    const Adapter& adapter);
dispatch::Tensors composed_gradients(const at::Tensor& grad, const at::Tensor& input,
                                     const at::Tensor& weight, const Adapter& adapter,
                                     const dispatch::Wanted& wanted);

}  // namespace gems::ops::lokr
