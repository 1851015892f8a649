// The price of the chain for two factors, as the sum of its products' prices.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/candidate.h"

namespace gems::ops::kron_linear {

// Nothing is empty. The tokens count as dense, whatever their strides.
void price_chain(const runtime::Target& target, runtime::Candidate& candidate, int64_t tokens,
                 at::TensorList factors);

// For the input's gradient if `wanted[0]`, and the factors' by the other two.
void price_chain_gradients(const runtime::Target& target, runtime::Candidate& candidate,
                           int64_t tokens, at::TensorList factors, std::array<bool, 3> wanted);

}  // namespace gems::ops::kron_linear
