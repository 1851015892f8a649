#include "ops/kron/plan_product.h"

#include "kernels/kron.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronFlat;
using kernels::KronTiled;
using runtime::ceil_div;
using runtime::kVectorBytes;
using runtime::padding;
using runtime::Plan;
using runtime::Target;

// A cost is an estimate of the time, as a multiple of what writing the result takes at best. The
// figures are fitted to sweeps on an H200 (benchmarks/sweep.py).
constexpr double kVectorRunWaste = 6;   // bytes' worth of time lost at the ends of each run
constexpr double kScalarRunWaste = 32;  // the same where the ends are partial sectors
constexpr double kCutLineWaste = 100;   // for each row of a tile that reads a part of a cache line
constexpr double kScalarStoreCost = 1.9;
constexpr double kRereadCost = 0.1;  // of loading a block of y, against storing one
constexpr double kFlatCost = 1.1;
constexpr double kGatherCost = 0.05;          // for each element that it loads to form a vector
constexpr double kGatherMicroseconds = 0.15;  // the same, as a wait that a small product notices
constexpr double kCrossingCost = 3;           // of lanes that run across the way that x lies
constexpr double kGeneralCost = 16;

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

// The factors are fetched ahead where they are small beside the L2 cache and the result.
void plan_prefetch(KronTiled::Args& args) {
  constexpr Index kMostBytes = 8 << 20, kBytesPerProgram = 128 * runtime::kLineBytes;
  for (const auto& [factor, span] :
       {std::tie(args.x, args.x_span), std::tie(args.y, args.y_span)}) {
    const Index bytes = factor.span * static_cast<Index>(c10::elementSize(factor.dtype));
    if (bytes <= kMostBytes && factor.span <= args.out.span) {
      span = factor.span;
      args.prefetchers = std::max(args.prefetchers, ceil_div(bytes, kBytesPerProgram));
    }
  }
}

// It has no variant for a batch that one axis of a grid cannot run over.
Plan<KronTiled> plan_tiled(const Target& target, const Problem& problem) {
  const Layout& layout = problem.layout;
  const int y = layout.inner(), x = 1 - y;
  const Index batches = layout.count(kBoth);
  if (y == kBoth || layout.rank(kBoth) > 1 || batches > runtime::kMaxGrid[1]) {
    return {};
  }
  Plan<KronTiled> plan{nullptr, arguments_for<KronTiled::Args>(problem, x)};
  auto& args = plan.args;
  args.x_count = layout.count(x);
  args.y_count = layout.count(y);
  args.x_dims = layout.dims(x);
  args.y_dims = layout.dims(y);
  if (batches > 1) {
    const c10::ArrayRef<Axis> axes = layout.axes();
    const Axis& batch = *std::ranges::find(axes, kBoth, &Axis::factor);
    args.out_batch_stride = batch.product_stride;
    args.x_batch_stride = batch.factor_strides[x];
    args.y_batch_stride = batch.factor_strides[y];
  }
  plan.choose(
      target,
      [&](const auto& variant) {
        const KronTiled::Config& tile = variant.config;
        const bool scalar = tile.vector * problem.element_bytes < kVectorBytes;
        const Index run_bytes = std::min(tile.block_y, args.y_dims[0].size) * problem.element_bytes;
        const double short_runs = 1 + (scalar ? kScalarRunWaste : kVectorRunWaste) / run_bytes;
        const bool cuts_lines =
            tile.adds && args.y_dims[0].size * problem.element_bytes % runtime::kLineBytes != 0;
        const double edges =
            1 + cuts_lines * kCutLineWaste / (tile.block_y * problem.element_bytes);
        const double rereads = 1 + kRereadCost / tile.block_x;
        return padding(args.x_count, tile.block_x) * padding(args.y_count, tile.block_y) *
               short_runs * edges * rereads * (scalar ? kScalarStoreCost : 1) *
               runtime::prefer_index32(variant);
      },
      [&](const auto& variant) { return variant.config.adds == problem.addend.has_value(); });
  if (plan.variant) {
    const auto& tile = plan.variant->config;
    plan.grid = {ceil_div(args.x_count, tile.block_x) * ceil_div(args.y_count, tile.block_y),
                 batches};
    plan_prefetch(args);
    // A short grid ends all at once, so the next kernel may as well start early. So may the one
    // after an addkron, which is usually the next layer's addkron.
    constexpr Index kFewProgramsPerSm = 36;
    const bool is_short =
        batches == 1 && plan.grid[0] <= kFewProgramsPerSm * target.multiprocessors;
    args.launches_dependents = target.may_launch_dependents && (is_short || tile.adds);
  }
  return plan;
}

// The flat kernel's set-up costs about as much for each element of a vector as storing the vector
// does. Spread over this many periods, it adds 50% to the time.
Index periods_to_amortise(Index vector) { return 2 * vector; }

// How many of the outermost axis's `steps` make a period, when each covers `slab` elements. A
// period is whole vectors, and whole cache lines where that still leaves enough periods.
Index steps_per_period(Index steps, Index slab, Index element_bytes) {
  constexpr Index kMinPeriodBytes = 16 << 10;  // its last block is masked in part
  const Index min_periods = periods_to_amortise(kVectorBytes / element_bytes);
  Index alignment = runtime::kLineBytes;
  while (alignment > kVectorBytes &&
         steps < min_periods * steps_to_align(alignment, slab, element_bytes)) {
    alignment /= 2;
  }
  return runtime::round_up(ceil_div(kMinPeriodBytes, slab * element_bytes),
                           steps_to_align(alignment, slab, element_bytes));
}

// Whether each step along a row of the result lands in another cache line of x, while the steps
// down a column stay in one, as for a transposed x beside a tiny y.
bool reads_downward(const Problem& problem, int x) {
  constexpr Index kShortRun = 4;   // of y: a longer one gives the lanes enough of the same x
  constexpr Index kLongRow = 128;  // of the result: a shorter one would not fill a tile
  const c10::ArrayRef<Axis> axes = problem.layout.axes();
  const auto* across = std::ranges::find(axes, x, &Axis::factor);
  return axes.back().factor_strides[x] == 1 && across < &axes.back() &&
         across->product_stride <= kShortRun && across->product_stride * across->size >= kLongRow &&
         across->factor_strides[x] * problem.element_bytes >= runtime::kLineBytes;
}

// It has no variant for an addend that is laid out otherwise than the result.
Plan<KronFlat> plan_flat(const Target& target, const Problem& problem) {
  const c10::ArrayRef<Axis> axes = problem.layout.axes();
  const Axis& outermost = axes.back();
  const int x = outermost.factor == kBoth ? 0 : outermost.factor, y = 1 - x;
  Plan<KronFlat> plan{nullptr, arguments_for<KronFlat::Args>(problem, x)};
  auto& args = plan.args;
  args.dense = true;
  Index count = 1;
  for (size_t d = 0; d < axes.size(); ++d) {
    const Axis& axis = axes[d];
    if (args.addend.address && axis.third_stride != axis.product_stride) {
      return plan;
    }
    args.dims[d] = {axis.size,
                    {axis.product_stride, axis.factor_strides[x], axis.factor_strides[y]}};
    args.dense = args.dense && axis.product_stride == count;
    count *= axis.size;
  }
  const Index slab = count / outermost.size;
  const auto repeat_after = [&](Index steps) {
    args.period = steps * slab;
    args.x_step = steps * outermost.factor_strides[x];
    args.y_step = steps * outermost.factor_strides[y];
    args.out_step = steps * outermost.product_stride;
    return ceil_div(count, args.period);
  };
  args.count = count;
  Index periods = repeat_after(steps_per_period(outermost.size, slab, problem.element_bytes));
  const bool downward = reads_downward(problem, x);
  const double ideal = count * problem.element_bytes / runtime::kBytesPerMicrosecond;
  plan.choose(
      target,
      [&](const auto& variant) {
        const KronFlat::Config& tile = variant.config;
        const auto vector = static_cast<double>(tile.vector);
        const double gathers = tile.batches ? 2 * vector : vector;
        const double set_up = (vector - 1) / static_cast<double>(periods);
        const double crossing = tile.downward != downward ? kCrossingCost : 0;
        return (variant.index32 ? kFlatCost + kGatherCost * gathers + set_up : kGeneralCost) *
                   padding(count, tile.block * tile.rows) +
               crossing + kGatherMicroseconds * gathers / ideal;
      },
      [&](const auto& variant) { return variant.config.adds == problem.addend.has_value(); });
  if (!plan.variant) {
    return plan;
  }
  if (plan.variant->config.downward) {  // a short period keeps successive reads of x in one line
    periods = repeat_after(steps_to_align(kVectorBytes, slab, problem.element_bytes));
  }
  // Short programs in many waves stream x best. Longer ones amortise their set-up, but are used
  // only as far as the grid still fills the GPU.
  constexpr Index kProgramsPerSm = 64, kFullSm = 4;
  constexpr Index kDownwardTurns = 4;  // there a thread locates each of its elements for itself
  const KronFlat::Config& tile = plan.variant->config;
  const Index tiles = ceil_div(std::min(args.period, count), tile.block);
  const Index turns = ceil_div(periods, tile.rows);
  const Index enough =
      tile.downward ? kDownwardTurns : ceil_div(periods_to_amortise(tile.vector), tile.rows);
  const Index paying = ceil_div(turns, std::max<Index>(turns / enough, 1));
  const Index filling = ceil_div(tiles * turns, kFullSm * target.multiprocessors);
  const auto split =
      runtime::split_loop(target, turns, tiles, kProgramsPerSm, std::min(paying, filling));
  args.chunk = split.chunk;
  plan.grid = {tiles, split.count};
  return plan;
}

}  // namespace

void run(const Target& target, const Problem& problem) {
  const Plan<KronTiled> tiled = plan_tiled(target, problem);
  const Plan<KronFlat> flat = plan_flat(target, problem);
  if (tiled.cost < flat.cost) {
    runtime::launch(target, tiled);
  } else {
    runtime::launch(target, flat);
  }
}

}  // namespace gems::ops::kron
