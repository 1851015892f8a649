// Takes kron_linear along a route. With no target it works on any device, and under the older vmap.
#pragma once

#include "ops/kron_linear/layer.h"
#include "ops/kron_linear/route.h"
#include "runtime/target.h"

namespace gems::ops::kron_linear {

// `out` is contiguous, and not empty.
void chain_into(const runtime::Target& target, const at::Tensor& out, const Layer& layer,
                const Route& route, const Sum& sum);

// The results in order, in any shape.
at::Tensor chain_on_aten(const Layer& layer, const Route& route);

// The gradients of the layer's own operands, the input and then the factors, or undefined where
// they are not wanted. Nothing is empty.
dispatch::Tensors chain_gradients(const std::optional<runtime::Target>& target,
                                  const at::Tensor& grad, const Layer& layer, const Route& route,
                                  const dispatch::Wanted& wanted);

}  // namespace gems::ops::kron_linear
