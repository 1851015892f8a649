#include "ops/matmul/plans.h"

namespace gems::ops::matmul {

Offers::Offers(runtime::Choice<Pick>& choice, const runtime::Candidate& start, Form form,
               const Product& product)
    : target(choice.target()),
      product(product),
      arithmetic(arithmetic_for(product.dtype())),
      choice_(choice),
      start_(start),
      form_(form),
      traffic_(product) {}

void Offers::add(const Tactic& tactic, Work work, std::string_view note) const {
  const Index splits = tactic.split.count;
  traffic_.complete(target, work);
  add_partials(work, product.results(), splits, product.dtype());
  runtime::Candidate candidate = start_;
  candidate.launch(*tactic.program, work).note(splits, "splits").note(note);
  price_finish(target, candidate, {{product.results(), splits}}, product.dtype());
  choice_.offer(candidate, {form_, tactic});
}

void Offers::add_splits(Tactic tactic, const Work& totals, Index tiles,
                        std::string_view note) const {
  const Index occupancy = runtime::occupancy(target, *tactic.program);
  for (const Split split : runtime::splits_to_offer(target, tactic.split.chunk, tiles, occupancy)) {
    tactic.split = split;
    add(tactic, runtime::scheduled(target, totals, tiles * split.count, split.chunk, occupancy),
        note);
    if (arithmetic == Arithmetic::kUnsplit) {
      break;
    }
  }
}

}  // namespace gems::ops::matmul
