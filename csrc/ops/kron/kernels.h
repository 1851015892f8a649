// What the plans of the kernels that form Kronecker products share.
#pragma once

#include "ops/kron/plan_product.h"

namespace gems::ops::kron {

struct Tactic {
  void (*run)(const runtime::Target& target, const Problem& problem, const Tactic& tactic);
  const runtime::Program* program;
  Index chunk = 0;
  bool packs_addend = false;  // into the result first, which the kernel then updates in place
};

// Takes the kernels' offers for one form of a problem.
struct Offers {
  runtime::Choice<Tactic>& choice;
  const runtime::Candidate& start;
  const Problem& problem;
  bool packs_addend;

  // `work` is the kernel's, apart from DRAM's part.
  void add(Tactic tactic, runtime::Work work) const;
};

// Nothing for a batch that one axis of a grid cannot run over.
void offer_tiled(const Offers& offers);
// Nothing for an addend that is laid out otherwise than the result.
void offer_flat(const Offers& offers);
// Only for a plain 16-bit product with long, odd rows.
void offer_odd(const Offers& offers);

// `x` is the factor that the kernel calls so.
template <class Args>
Args arguments_for(const Problem& problem, int x) {
  Args args;
  args.out = problem.out;
  args.x = problem.factors[x];
  args.y = problem.factors[1 - x];
  if (problem.addend) {
    args.addend = problem.addend->values;
    args.alpha = problem.addend->alpha;
    args.beta = problem.addend->beta;
    args.logical = problem.out.dtype == at::kBool;
  }
  return args;
}

}  // namespace gems::ops::kron
