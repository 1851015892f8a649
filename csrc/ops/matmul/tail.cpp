#include "ops/matmul/tail.h"

#include "dispatch/tensors.h"
#include "kernels/matmul_tail.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulTail;
using runtime::ceil_div;

// All but the sums.
Plan<MatmulTail> plan_finish(const Target& target, const Product& product, const Tiling& tiling,
                             Index whole_tiles, Index splits) {
  Plan<MatmulTail> plan;
  plan.args = {.out = product.out,
               .tile_sums = {runtime::kLineBytes, 1, at::kFloat},
               .bias = product.bias,
               .alpha = product.alpha,
               .beta = product.beta,
               .rows = product.rows,
               .columns = product.columns,
               .order = tiling.order(product),
               .is_triangle = tiling.is_triangle,
               .tile_m = tiling.m,
               .tile_n = tiling.n,
               .whole_tiles = whole_tiles,
               .splits = splits};
  runtime::for_each_variant<MatmulTail>(target, plan.args, [&](const auto& variant) {
    const Index block = variant.config.block;
    plan.variant = &variant;
    plan.grid = {tiling.tiles(product) - whole_tiles, tiling.m / block * (tiling.n / block)};
  });
  return plan;
}

// The first is none. The others' pieces fill a few waves.
c10::SmallVector<Split, 5> splits_of(const Offers& offers, const Tiling& tiling, Index tiles) {
  constexpr Index kMostWaves = 4, kMostSplits = 32, kLeastTerms = 256;
  const Index steps = tiling.steps(offers.product);
  // A tile and its mirror image must be summed alike.
  const bool may_split = offers.arithmetic != Arithmetic::kUnsplit &&
                         (tiling.is_triangle || !offers.product.is_gram) && tiles > 0;
  c10::SmallVector<Split, 5> splits{{steps, 1}};
  for (Index waves = 1; may_split && waves <= kMostWaves; ++waves) {
    const Index wanted = runtime::forced_programs_per_sm() > 0
                             ? kMostSplits
                             : std::min(waves * offers.target.multiprocessors / tiles, kMostSplits);
    const Index chunk = std::max(ceil_div(steps, wanted), kLeastTerms / tiling.k);
    if (ceil_div(steps, chunk) > splits.back().count) {
      splits.push_back({chunk, ceil_div(steps, chunk)});
    }
  }
  return splits;
}

}  // namespace

void offer_tails(const Offers& offers, const runtime::Candidate& start, Tactic tactic,
                 const Tiling& tiling, const Work& totals) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const Index tiles = tiling.tiles(product), steps = tiling.steps(product);
  const Index multiprocessors = target.multiprocessors;
  const bool is_forced = runtime::forced_programs_per_sm() > 0;
  const Index last = is_forced ? ceil_div(tiles, 2) : tiles % multiprocessors;
  const Index occupancy = runtime::occupancy(target, *tactic.program);
  const auto splits = splits_of(offers, tiling, last);
  for (const Split split : c10::ArrayRef<Split>(splits).slice(is_forced ? splits.size() - 1 : 0)) {
    // What the busiest multiprocessor does. Work is as if every one did that.
    const Index whole = (tiles - last) / multiprocessors;
    const Index pieces = ceil_div(last * split.count, multiprocessors);
    const double own_steps = whole * steps + pieces * split.chunk;
    Work work = runtime::scheduled(
        target, runtime::repeated(totals, own_steps * multiprocessors / (1.0 * tiles * steps)),
        (whole + pieces) * multiprocessors, own_steps / (whole + pieces), occupancy);
    offers.traffic.complete(target, work);
    runtime::Candidate candidate = start;
    candidate.launch(*tactic.program, work);
    if (split.count > 1) {
      const auto [variant, args, grid] =
          plan_finish(target, product, tiling, tiles - last, split.count);
      const double bytes = 1.0 * last * split.count * tiling.m * tiling.n * sizeof(float);
      if (!variant || candidate.with_scratch(bytes).scratch_bytes() > most_scratch_bytes(target)) {
        continue;
      }
      candidate.note(split.count, "splits")
          .launch(*variant, runtime::scheduled(target, {.read_bytes = bytes, .l2_bytes = bytes},
                                               grid[0] * grid[1],
                                               ceil_div(split.count, variant->config.unroll),
                                               runtime::occupancy(target, *variant)));
    }
    tactic.split = split;
    tactic.order = tiles - last;
    offers.offer(candidate, tactic);
  }
}

Tail::Tail(const Target& target, const Product& product, const Tiling& tiling, const Tactic& tactic)
    : target_(target),
      product_(product),
      tiling_(tiling),
      split_(tactic.split),
      whole_tiles_(split_.count > 1 ? tactic.order : tiling.tiles(product)),
      split_tiles_(tiling.tiles(product) - whole_tiles_) {
  if (split_tiles_ > 0) {
    const Index count = split_tiles_ * split_.count * tiling.m * tiling.n;
    sums_ = dispatch::allocate({count}, at::kFloat, target.device);
  }
}

void Tail::finish() const {
  Plan<MatmulTail> plan = plan_finish(target_, product_, tiling_, whole_tiles_, split_.count);
  plan.args.tile_sums = runtime::pointer_to(sums_);
  runtime::launch(target_, plan);
}

}  // namespace gems::ops::matmul
