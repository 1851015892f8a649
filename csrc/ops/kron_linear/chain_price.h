// The candidates that take kron_linear along a route, priced as the sum of chain.cpp's launches.
#pragma once

#include "ops/kron_linear/route.h"
#include "runtime/choice.h"

namespace gems::ops::kron_linear {

using OfferRoute = c10::function_ref<void(const runtime::Candidate&, const Route&)>;

// Nothing is empty. The tokens count as dense, whatever their strides. Routes that cannot beat what
// `ranking` has are left out.
void offer_chains(const runtime::Ranking& ranking, const Problem& problem, OfferRoute offer);

// `wanted` is for the input, and then the factors.
void offer_chain_gradients(const runtime::Ranking& ranking, const Problem& problem,
                           const dispatch::Wanted& wanted, OfferRoute offer);

}  // namespace gems::ops::kron_linear
