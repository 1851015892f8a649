#include "ops/matmul/plans.h"

namespace gems::ops::matmul {
namespace {

// cuBLAS adds up the terms of a small fp32 result as a tree. One running sum would drift further,
// by the root of its length.
Index most_additions(const Product& product, Arithmetic arithmetic) {
  constexpr Index kSmallSide = 16, kShortK = 1024, kMostSplits = 1 << 15;
  if (product.dtype() != at::kFloat || arithmetic == Arithmetic::kTf32 ||
      std::max(product.rows, product.columns) > kSmallSide) {
    return std::numeric_limits<Index>::max();
  }
  return product.size_k <= kShortK ? 256 : std::max<Index>(64, product.size_k / kMostSplits);
}

}  // namespace

Index most_scratch_bytes(const Target& target) {
  return std::min<Index>(256 << 20, 8 * target.profile->gpu().l2_bytes);
}

Offers::Offers(runtime::Choice<Pick>& choice, const runtime::Candidate& start, Form form,
               const Product& product)
    : target(choice.target()),
      product(product),
      arithmetic(arithmetic_for(product.dtype())),
      traffic(product),
      choice_(choice),
      start_(start),
      form_(form),
      most_additions_(most_additions(product, arithmetic)) {}

void Offers::add(const Tactic& tactic, Work work, std::string_view note) const {
  const Index splits = tactic.split.count;
  traffic.complete(target, work);
  add_partials(work, product.results(), splits, product.dtype());
  runtime::Candidate candidate = start_;
  candidate.launch(*tactic.program, work).note(splits, "splits").note(note);
  price_finish(target, candidate, {{product.results(), splits}}, product.dtype());
  offer(candidate, tactic);
}

void Offers::add_splits(Tactic tactic, const Work& totals, Index tiles,
                        std::string_view note) const {
  const Index occupancy = runtime::occupancy(target, *tactic.program);
  const Index steps = tactic.split.chunk, longest = most_additions_ / tactic.additions;
  Index offered = 0;
  for (Split split : runtime::splits_to_offer(target, steps, tiles, occupancy)) {
    split = split.chunk > longest ? Split{longest, runtime::ceil_div(steps, longest)} : split;
    if (std::exchange(offered, split.count) == split.count) {
      continue;
    }
    tactic.split = split;
    add(tactic, runtime::scheduled(target, totals, tiles * split.count, split.chunk, occupancy),
        note);
    if (arithmetic == Arithmetic::kUnsplit) {
      break;
    }
  }
}

}  // namespace gems::ops::matmul
