#include "kernels/kron.h"
#include "ops/kron/kernels.h"
#include "ops/kron/prefetch.h"
#include "runtime/footprint.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronTiled;
using runtime::ceil_div;
using runtime::Footprint;
using runtime::kWarpSize;
using runtime::Target;

enum Role { kOut, kFactor, kAddend };  // in the order of a Dim's strides

KronTiled::Args describe(const Problem& problem) {
  const Layout& layout = problem.layout;
  const int y = layout.inner(), x = 1 - y;
  auto args = arguments_for<KronTiled::Args>(problem, x);
  args.x_count = layout.count(x);
  args.y_count = layout.count(y);
  args.x_dims = layout.dims(x);
  args.y_dims = layout.dims(y);
  const c10::ArrayRef<Axis> axes = layout.axes();
  if (const auto* batch = std::ranges::find(axes, kBoth, &Axis::factor); batch != axes.end()) {
    args.out_batch_stride = batch->product_stride;
    args.x_batch_stride = batch->factor_strides[x];
    args.y_batch_stride = batch->factor_strides[y];
  }
  return args;
}

Index tiles(const KronTiled::Args& args, const KronTiled::Config& tile) {
  return ceil_div(args.x_count, tile.block_x) * ceil_div(args.y_count, tile.block_y);
}

runtime::Work totals(const Problem& problem, const KronTiled::Args& args,
                     const KronTiled::Config& tile) {
  const Index bytes = problem.element_bytes, batches = problem.layout.count(kBoth);
  const auto programs = static_cast<double>(batches * tiles(args, tile));
  const double elements = 1.0 * batches * args.x_count * args.y_count;
  const double lanes = kWarpSize * tile.vector,
               across = std::min<double>({lanes, 1.0 * tile.block_y, 1.0 * args.y_count});
  const double down = std::max(lanes / tile.block_y, 1.0);
  const Footprint xs(bytes, args.x_dims, kFactor, tile.block_x),
      ys(bytes, args.y_dims, kFactor, tile.block_y);
  const Index run = args.y_dims[0].size;
  runtime::Work work{.operations = elements,
                     .l2_bytes = programs * (xs.bytes() + ys.bytes()),
                     .cut_bytes = elements / std::min(run, tile.block_y) * runtime::kSectorBytes *
                                  runtime::cuts(run * bytes),
                     .requests = programs * (xs.lines() + ys.lines() * tile.vector)};
  for (const Role role : {kOut, kAddend}) {
    if (role == kOut || args.addend.address) {
      work.l2_bytes += programs * Footprint(bytes, args.y_dims, role, tile.block_y)
                                      .by(args.x_dims, role, tile.block_x)
                                      .bytes();
      work.requests +=
          elements / (across * down) *
          Footprint(bytes, args.y_dims, role, across).by(args.x_dims, role, down).lines();
    }
  }
  return work;
}

void run(const Target& target, const Problem& problem, const Tactic& tactic) {
  runtime::Plan<KronTiled> plan{static_cast<const runtime::Variant<KronTiled>*>(tactic.program),
                                describe(problem)};
  const KronTiled::Config& tile = plan.variant->config;
  plan.grid = {tiles(plan.args, tile), problem.layout.count(kBoth)};
  prefetch_small_factors(plan.args);
  // A short grid ends all at once, so the next kernel may as well start early. So may the one
  // after an addkron, which is usually the next layer's addkron.
  constexpr Index kFewProgramsPerSm = 36;
  const bool is_short =
      plan.grid[1] == 1 && plan.grid[0] <= kFewProgramsPerSm * target.multiprocessors;
  plan.args.launches_dependents = target.may_launch_dependents && (is_short || tile.adds);
  runtime::launch(target, plan);
}

}  // namespace

void offer_tiled(const Offers& offers) {
  const auto& [target, problem] = std::tie(offers.choice.target(), offers.problem);
  const Layout& layout = problem.layout;
  const Index batches = layout.count(kBoth);
  if (layout.inner() == kBoth || layout.rank(kBoth) > 1 || batches > runtime::kMaxGrid[1]) {
    return;
  }
  const KronTiled::Args args = describe(problem);
  runtime::for_each_variant<KronTiled>(target, args, [&](const auto& variant) {
    if (variant.config.adds == problem.addend.has_value()) {
      offers.add({run, &variant}, runtime::scheduled(target, totals(problem, args, variant.config),
                                                     batches * tiles(args, variant.config), 1,
                                                     runtime::occupancy(target, variant)));
    }
  });
}

}  // namespace gems::ops::kron
