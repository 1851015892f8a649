// The launches that clear or round a gradient: `scatter_fill` in gems_kernels/scatter.py.
#include "kernels/scatter.h"
#include "ops/gather/routes.h"

namespace gems::ops::gather {
namespace {

using kernels::ScatterFill;
using runtime::Pointer;
using runtime::Target;

runtime::Plan<ScatterFill> plan_fill(const Target& target, Pointer out, Pointer sums) {
  const Index count = out.span * (c10::isComplexType(out.dtype) ? 2 : 1);
  runtime::Plan<ScatterFill> plan{
      nullptr, {{out.address, count, c10::toRealValueType(out.dtype)}, sums, count}};
  plan.take_first(target);
  plan.grid[0] = runtime::ceil_div(count, plan.variant->config.block);
  return plan;
}

}  // namespace

void fill(const Target& target, Pointer out, Pointer sums) {
  runtime::launch(target, plan_fill(target, out, sums));
}

void price_fill(const Target& target, runtime::Candidate& candidate, Pointer out, Pointer sums,
                Index times) {
  const auto [variant, args, grid] = plan_fill(target, out, sums);
  const double read = sums.address ? sums.bytes() : 0;
  const runtime::Work work{.read_bytes = read,
                           .written_bytes = out.bytes(),
                           .missed_bytes = read * runtime::missed_share(target, read)};
  const Index occupancy = runtime::occupancy(target, *variant);
  candidate.launch(
      *variant, runtime::repeated(runtime::scheduled(target, work, grid[0], 1, occupancy), times));
}

}  // namespace gems::ops::gather
