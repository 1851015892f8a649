#include <cmath>

#include "kernels/kron.h"
#include "ops/kron/kernels.h"
#include "ops/kron/prefetch.h"
#include "runtime/footprint.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronFlat;
using runtime::ceil_div;
using runtime::Footprint;
using runtime::kVectorBytes;
using runtime::kWarpSize;
using runtime::Target;

enum Role { kOut, kX, kY };  // in the order of a Dim's strides

// How many of the outermost axis's `steps` make a period, when each covers `slab` elements. A
// period is whole vectors, and whole cache lines where that leaves enough periods to spread a
// program's set-up over.
Index steps_per_period(Index steps, Index slab, Index element_bytes) {
  constexpr Index kMinPeriodBytes = 16 << 10;  // its last block is masked in part
  const Index min_periods = 2 * kVectorBytes / element_bytes;
  Index alignment = runtime::kLineBytes;
  while (alignment > kVectorBytes &&
         steps < min_periods * steps_to_align(alignment, slab, element_bytes)) {
    alignment /= 2;
  }
  return runtime::round_up(ceil_div(kMinPeriodBytes, slab * element_bytes),
                           steps_to_align(alignment, slab, element_bytes));
}

// With `downward` the period is short, which keeps successive reads of x in one cache line.
KronFlat::Args describe(const Problem& problem, bool downward) {
  const c10::ArrayRef<Axis> axes = problem.layout.axes();
  const Axis& outermost = axes.back();
  const int x = outermost.factor == kBoth ? 0 : outermost.factor, y = 1 - x;
  auto args = arguments_for<KronFlat::Args>(problem, x);
  args.dense = true;
  args.count = 1;
  for (size_t d = 0; d < axes.size(); ++d) {
    const Axis& axis = axes[d];
    args.dims[d] = {axis.size,
                    {axis.product_stride, axis.factor_strides[x], axis.factor_strides[y]}};
    args.dense = args.dense && axis.product_stride == args.count;
    args.count *= axis.size;
  }
  const Index slab = args.count / outermost.size;
  const Index steps = downward ? steps_to_align(kVectorBytes, slab, problem.element_bytes)
                               : steps_per_period(outermost.size, slab, problem.element_bytes);
  args.period = steps * slab;
  args.x_step = steps * outermost.factor_strides[x];
  args.y_step = steps * outermost.factor_strides[y];
  args.out_step = steps * outermost.product_stride;
  return args;
}

Index tiles(const KronFlat::Args& args, const KronFlat::Config& tile) {
  return ceil_div(std::min(args.period, args.count), tile.block);
}

// The steps of a program that would visit every period.
Index turns(const KronFlat::Args& args, const KronFlat::Config& tile) {
  return ceil_div(ceil_div(args.count, args.period), tile.rows);
}

runtime::Work totals(const Problem& problem, const KronFlat::Args& args,
                     const KronFlat::Config& tile, double programs) {
  const auto footprint = [&](Role role, double positions) {
    return Footprint(problem.element_bytes, args.dims, role, positions);
  };
  const auto elements = static_cast<double>(args.count);
  const double steps = 1.0 * tiles(args, tile) * turns(args, tile), lanes = kWarpSize * tile.vector;
  const double rows = std::min(tile.rows, ceil_div(args.count, args.period));
  // A thread loads the factors an element at a time.
  const double x_lines =
      (tile.downward ? footprint(kX, 1).by(kWarpSize, args.x_step) : footprint(kX, lanes)).lines();
  const double y_loads = tile.batches ? steps * rows : programs;
  const double passes = args.addend.address ? 2 : 1;
  // Programs that take many steps drift apart, and so write DRAM's pages out of order.
  const double scattered = elements * problem.element_bytes * std::log2(steps / programs) / 16;
  // Reads that are not fetched ahead keep turning DRAM's bus around.
  const double unfetched = args.x_span == 0 ? footprint(kX, Footprint::kAll).bytes() : 0;
  return {.missed_bytes = std::max(scattered, 0.0) + unfetched,
          .operations = runtime::locating(programs * tile.block, problem.layout.axes().size()),
          .l2_bytes = steps * footprint(kX, tile.block).by(rows, args.x_step).bytes() +
                      y_loads * footprint(kY, tile.block).bytes() +
                      passes * elements / tile.block * footprint(kOut, tile.block).bytes(),
          .cut_bytes = elements * problem.element_bytes *
                       runtime::cuts(args.out_step * problem.element_bytes),
          .requests = elements / kWarpSize * x_lines +
                      y_loads * tile.block / kWarpSize * footprint(kY, lanes).lines() +
                      passes * elements / lanes * footprint(kOut, lanes).lines()};
}

// A large x that is read in order is fetched a little ahead of the programs that use it.
void plan_prefetch(runtime::Plan<KronFlat>& plan) {
  constexpr Index kLeadBytes = 256 << 10, kMostBurstBytes = 1 << 20;
  auto& args = plan.args;
  const auto bytes = static_cast<Index>(c10::elementSize(args.x.dtype));
  const Index programs = plan.grid[0] * plan.grid[1];
  const Index consumed = args.chunk * plan.variant->config.rows * args.x_step;  // by a grid's row
  const bool is_in_order = args.x.span <= ceil_div(args.count, args.period) * args.x_step;
  prefetch_small_factors(args);
  if (args.x_span > 0) {
    args.burst = std::min(plan.grid[0] * kPrefetchedBytes / bytes, args.x_span);
  } else if (is_in_order && 2 * args.x.span <= args.count && consumed * bytes <= kMostBurstBytes) {
    args.x_span = args.x.span;
    args.burst = consumed;
    args.lead = kLeadBytes / bytes;
    args.prefetchers = programs;
  }
}

runtime::Plan<KronFlat> plan_for(const Target& target, const runtime::Variant<KronFlat>& variant,
                                 const KronFlat::Args& args, Index chunk) {
  runtime::Plan<KronFlat> plan{
      &variant, args, {tiles(args, variant.config), ceil_div(turns(args, variant.config), chunk)}};
  plan.args.chunk = chunk;
  plan_prefetch(plan);
  // Beside longer programs, the next kernel's would pile onto the multiprocessors that drain first.
  constexpr Index kFewSteps = 2, kFewProgramsPerSm = 16;
  plan.args.launches_dependents =
      chunk <= kFewSteps &&
      plan.grid[0] * plan.grid[1] <= kFewProgramsPerSm * target.multiprocessors;
  return plan;
}

void run(const Target& target, const Problem& problem, const Tactic& tactic) {
  const auto& variant = *static_cast<const runtime::Variant<KronFlat>*>(tactic.program);
  auto plan = plan_for(target, variant, describe(problem, variant.config.downward), tactic.chunk);
  plan.args.launches_dependents &= target.may_launch_dependents;
  runtime::launch(target, plan);
}

// Short programs in many waves stream best, and long ones spread their set-up.
void offer_chunks(const Offers& offers, const KronFlat::Args& args,
                  const runtime::Variant<KronFlat>& variant) {
  const Target& target = offers.choice.target();
  const Index across = tiles(args, variant.config), all = turns(args, variant.config);
  const Index occupancy = runtime::occupancy(target, variant);
  Index offered = 0;
  // Two steps of several rows are enough for that, unless a vector has many elements to locate.
  const bool is_quick =
      variant.index32 && variant.config.rows > 2 && offers.problem.element_bytes > 2;
  for (Index wanted = 1; wanted <= (is_quick ? 2 : 16); wanted *= 2) {
    const runtime::Split split =
        runtime::split_loop(target, all, across, 1.0 * all * across, wanted);
    if (std::exchange(offered, split.chunk) != split.chunk) {
      const Index programs = across * split.count;
      const KronFlat::Args planned = plan_for(target, variant, args, split.chunk).args;
      runtime::Work work =
          runtime::scheduled(target, totals(offers.problem, planned, variant.config, programs),
                             programs, split.chunk, occupancy);
      work.waves += !planned.launches_dependents;  // the next kernel waits for its own set-up
      offers.add({run, &variant, split.chunk}, work);
    }
  }
}

}  // namespace

void offer_flat(const Offers& offers) {
  const Problem& problem = offers.problem;
  const auto follows_result = [](const Axis& axis) {
    return axis.third_stride == axis.product_stride;
  };
  if (problem.addend && problem.addend->values.address &&
      !std::ranges::all_of(problem.layout.axes(), follows_result)) {
    return;
  }
  for (const bool downward : {false, true}) {
    const KronFlat::Args args = describe(problem, downward);
    runtime::for_each_variant<KronFlat>(offers.choice.target(), args, [&](const auto& variant) {
      if (variant.config.adds == problem.addend.has_value() &&
          variant.config.downward == downward) {
        offer_chunks(offers, args, variant);
      }
    });
  }
}

}  // namespace gems::ops::kron
