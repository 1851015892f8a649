#include "ops/split_sums.h"

#include <ATen/OpMathType.h>

#include "dispatch/tensors.h"
#include "kernels/reduce_partials.h"
#include "runtime/launch.h"

namespace gems::ops {

namespace {

using runtime::ceil_div;
using runtime::Index;

// With many splits, a program that has several sums takes too many steps. A program for each sum
// needs that sum's terms side by side, and with many sums the first kernel pays too much for that.
bool has_a_program_each(Index count, Index splits) {
  constexpr Index kManySplits = 256, kManySums = 2048;
  return splits > kManySplits && count < kManySums;
}

// The most sums that a program of the second kernel can read in one step.
template <class Config>
Index block_for(const Config& config, Index count, Index splits) {
  const bool fits = splits <= config.tile / config.large_block;
  return has_a_program_each(count, splits) ? 1 : fits ? config.large_block : config.small_block;
}

template <class Config>
Index block_for(const Config& config, const SplitSums& sums) {
  return block_for(config, sums.count(), sums.partials().splits);
}

double partial_bytes(Index count, Index splits, at::ScalarType result) {
  return splits > 1 ? 1.0 * count * splits * c10::elementSize(at::toOpMathType(result)) : 0;
}

}  // namespace

SplitSums::SplitSums(Index count, Index splits, at::ScalarType result, c10::Device device)
    : count_(splits > 1 ? count : 0), splits_(splits) {
  if (needed()) {
    scratch_ = dispatch::allocate({count_ * splits_}, at::toOpMathType(result), device);
  }
}

runtime::Partials SplitSums::partials(Index sum, Index split) const {
  const bool by_sums = has_a_program_each(count_, splits_);
  const Index split_stride = by_sums ? 1 : count_, sum_stride = by_sums ? splits_ : 1;
  return {runtime::pointer_to(scratch_).advanced(split * split_stride + sum * sum_stride), splits_,
          split_stride, sum_stride};
}

void add_partials(runtime::Work& work, Index count, Index splits, at::ScalarType result) {
  work.written_bytes += partial_bytes(count, splits, result);
}

void price_finish(const runtime::Target& target, runtime::Candidate& candidate,
                  std::initializer_list<std::array<Index, 2>> results, at::ScalarType result) {
  // Its variants all have one tile.
  const auto& variant = kernels::ReducePartials::variants.front();
  runtime::Work work;
  Index programs = 0, steps = 0;
  for (const auto& [count, splits] : results) {
    if (count > 0 && splits > 1) {
      const Index block = block_for(variant.config, count, splits);
      programs += ceil_div(count, block);
      steps = std::max(steps, ceil_div(splits, variant.config.tile / block));
      work.read_bytes += partial_bytes(count, splits, result);
      work.written_bytes += count * c10::elementSize(result);
    }
  }
  if (programs > 0) {
    work.l2_bytes = work.read_bytes;
    const Index occupancy = runtime::occupancy(target, variant);
    candidate.launch("finish", runtime::scheduled(target, work, programs, steps, occupancy))
        .with_scratch(work.read_bytes);
  }
}

void finish(const runtime::Target& target, const Unfinished& result) {
  runtime::Plan<kernels::ReducePartials> plan;
  auto& args = plan.args;
  args.out = result.out;
  args.dims = result.dims;
  args.count = result.sums.count();
  args.out_partials = result.sums.partials();
  args.launches_dependents = target.may_launch_dependents;
  plan.take_first(target);
  args.block = block_for(plan.variant->config, result.sums);
  plan.grid[0] = ceil_div(args.count, args.block);
  runtime::launch(target, plan);
}

void finish(const runtime::Target& target, const Unfinished& x, const Unfinished& y) {
  if (!x.sums.needed() && !y.sums.needed()) {
    return;
  }
  runtime::Plan<kernels::ReducePartialsPair> plan;
  auto& args = plan.args;
  args.x_grad = x.out;
  args.x_dims = x.dims;
  args.x_partials = x.sums.partials();
  args.x_count = x.sums.count();
  args.y_grad = y.out;
  args.y_dims = y.dims;
  args.y_partials = y.sums.partials();
  args.y_count = y.sums.count();
  plan.take_first(target);
  args.x_block = block_for(plan.variant->config, x.sums);
  args.y_block = block_for(plan.variant->config, y.sums);
  args.x_programs = ceil_div(args.x_count, args.x_block);
  plan.grid[0] = args.x_programs + ceil_div(args.y_count, args.y_block);
  runtime::launch(target, plan);
}

}  // namespace gems::ops
