// The candidates of the kernels that take two factors, a and b, at once. Nothing is empty. A family
// that cannot do a problem offers nothing.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/kron_linear/problem.h"
#include "runtime/candidate.h"

namespace gems::ops::kron_linear {

using runtime::Candidate;
using runtime::Target;

// A variant of a forward kernel.
struct Fused {
  void (*run)(const Target& target, const Problem& problem, const runtime::Program& program);
  const runtime::Program* program;
};

using OfferFused = c10::function_ref<void(const Candidate&, Fused)>;

// Each candidate extends `start`. The first keeps both factors on chip, and the second only a.
void offer_resident(const Target& target, const Candidate& start, const Problem& problem,
                    OfferFused offer);
void offer_wide(const Target& target, const Candidate& start, const Problem& problem,
                OfferFused offer);
// Only for fp32 with one token in each batch.
void offer_vectors(const Target& target, const Candidate& start, const Problem& problem,
                   OfferFused offer);

// The factors' gradients, each a contiguous matrix for each batch, or null. Some variants give the
// input's too, and are offered only where that is not null.
struct FactorGradients {
  runtime::Pointer a, b;
  Rows x{};
};

// Those that are still to be allocated.
inline FactorGradients fresh_gradients(const Problem& problem, bool of_a, bool of_b) {
  const auto fresh = [&](bool is_wanted, const Factor& factor) {
    return is_wanted ? unallocated(problem.batches * factor.rows * factor.columns, problem.dtype())
                     : runtime::Pointer();
  };
  return {fresh(of_a, problem.factors[0]), fresh(of_b, problem.factors[1])};
}

// `program` is the variant of the first launch.
struct FusedGradients {
  void (*run)(const Target& target, const Problem& problem, const FactorGradients& results,
              const runtime::Program& program);
  const runtime::Program* program;
  bool gives_input;
};

using OfferGradients = c10::function_ref<void(const Candidate&, FusedGradients)>;

void offer_gradients(const Target& target, const Candidate& start, const Problem& problem,
                     const FactorGradients& results, OfferGradients offer);
// The same by offer_vectors' kernel, with a launch for each.
void offer_vector_gradients(const Target& target, const Candidate& start, const Problem& problem,
                            const FactorGradients& results, OfferGradients offer);

// The backward pass of a step of the chain that applies a alone, as if b were the identity.
struct MixerResults {
  runtime::Pointer a_grad;  // as above
  Rows x_grad, y;           // either may be null
};

c10::SmallVector<const runtime::Program*, 8> mixer_variants(const Target& target,
                                                            at::ScalarType dtype);
// False if that variant does not take the problem.
bool price_mixer(const Target& target, Candidate& candidate, const Problem& problem,
                 const MixerResults& results, const runtime::Program& program);
void run_mixer(const Target& target, const Problem& problem, const MixerResults& results,
               const runtime::Program& program);

}  // namespace gems::ops::kron_linear
