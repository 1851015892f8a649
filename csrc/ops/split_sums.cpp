#include "ops/split_sums.h"

#include <ATen/OpMathType.h>

#include "dispatch/tensors.h"
#include "kernels/reduce_partials.h"
#include "runtime/launch.h"

namespace gems::ops {

using runtime::ceil_div;

SplitSums::SplitSums(Index count, Index splits, at::ScalarType result, c10::Device device)
    : count_(splits > 1 ? count : 0), splits_(splits) {
  if (needed()) {
    scratch_ = dispatch::allocate({count_ * splits_}, at::toOpMathType(result), device);
  }
}

runtime::Partials SplitSums::partials(Index sum, Index split) const {
  const bool by_sums = has_a_program_each();
  const Index split_stride = by_sums ? 1 : count_, sum_stride = by_sums ? splits_ : 1;
  return {runtime::pointer_to(scratch_).advanced(split * split_stride + sum * sum_stride), splits_,
          split_stride, sum_stride};
}

// With many splits, a program that has several sums takes too many steps. A program for each sum
// needs that sum's terms side by side, and with many sums the first kernel pays too much for that.
bool SplitSums::has_a_program_each() const {
  constexpr Index kManySplits = 256, kManySums = 2048;
  return splits_ > kManySplits && count_ < kManySums;
}

void finish(const runtime::Target& target, const Unfinished& result) {
  runtime::Plan<kernels::ReducePartials> plan;
  auto& args = plan.args;
  args.out = result.out;
  args.dims = result.dims;
  args.count = result.sums.count();
  args.out_partials = result.sums.partials();
  args.launches_dependents = target.may_launch_dependents;
  plan.choose(target, runtime::prefer_index32);
  args.block = result.sums.block(plan.variant->config);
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
  plan.choose(target, runtime::prefer_index32);
  args.x_block = x.sums.block(plan.variant->config);
  args.y_block = y.sums.block(plan.variant->config);
  args.x_programs = ceil_div(args.x_count, args.x_block);
  plan.grid[0] = args.x_programs + ceil_div(args.y_count, args.y_block);
  runtime::launch(target, plan);
}

}  // namespace gems::ops
