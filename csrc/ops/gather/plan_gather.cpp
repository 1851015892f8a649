#include "ops/gather/plan_gather.h"

#include <cmath>

#include "kernels/gather.h"
#include "ops/gather/layout.h"
#include "runtime/launch.h"

namespace gems::ops::gather {
namespace {

using kernels::Gather;
using runtime::ceil_div;
using runtime::Plan;
using runtime::Target;

// Where the index is expanded along contiguous rows, a few neighbours move as one wider element.
Layout as_widest_elements(Layout layout) {
  Index bytes = static_cast<Index>(c10::elementSize(layout.tensors[kValues].dtype)), run = 1;
  if (!layout.axes.empty() && layout.axes[0].strides == runtime::Dim::Strides{1, 0, 1}) {
    // The lowest bit that is set is the largest power of two that divides them all.
    auto bits = static_cast<Index>(layout.tensors[kValues].address |
                                   layout.tensors[kSource].address | runtime::kVectorBytes) /
                    bytes |
                layout.axes[0].size | layout.stride;
    for (size_t d = 1; d < layout.axes.size(); ++d) {
      bits |= layout.axes[d].strides[kValues] | layout.axes[d].strides[kSource];
    }
    run = bits & -bits;
    layout.axes[0].size /= run;
    layout.stride /= run;
    for (size_t d = 1; d < layout.axes.size(); ++d) {
      layout.axes[d].strides[kValues] /= run;
      layout.axes[d].strides[kSource] /= run;
    }
    if (layout.axes[0].size == 1) {
      layout.axes.erase(layout.axes.begin());
    }
  }
  for (const Role role : {kValues, kSource}) {
    layout.tensors[role].span /= run;
    layout.tensors[role].dtype = bits_of(bytes * run);
  }
  return layout;
}

runtime::Grid grid_for(const Gather::Args& args, const Gather::Config& config) {
  return {ceil_div(args.count, config.block * config.vector),
          ceil_div(args.repeats, config.repeat)};
}

// Relative. The figures are fitted to sweeps on an H200.
double cost_of(const Target& target, const Gather::Args& args,
               const runtime::Variant<Gather>& variant) {
  constexpr double kStartUpElements = 60;      // as dear as starting a program
  constexpr double kUnevenEndElements = 30e3;  // a program this long would leave half the GPU idle
  constexpr double kVectorCost = 0.88, kRepeatedCost = 0.6;
  // The further a program's picks range beyond its own length, the more of them miss L1. Past the
  // longest stretch they miss for every variant alike.
  constexpr double kCostPerDoubling = 0.12, kLongestCachedStretch = 64 << 10;

  const Gather::Config& config = variant.config;
  const runtime::Grid grid = grid_for(args, config);
  const auto run = static_cast<double>(config.block * config.vector),
             elements = run * config.repeat;
  const auto stretch = static_cast<double>(args.size * args.stride);
  const double doublings =
      stretch <= kLongestCachedStretch ? std::log2(std::max(stretch / run, 1.0)) : 0;
  const double too_few = std::max(1.0, 1.5 * target.multiprocessors / (grid[0] * grid[1]));
  return runtime::prefer_index32(variant) * too_few *
         runtime::padding(args.repeats, config.repeat) *
         (1 + kStartUpElements / elements + elements / kUnevenEndElements +
          kCostPerDoubling * doublings) *
         (config.vector > 1 ? kVectorCost : 1) * (args.repeats > 1 ? kRepeatedCost : 1);
}

Plan<Gather> plan_for(const Target& target, const Layout& layout, const Axis& repeated) {
  Plan<Gather> plan;
  auto& args = plan.args;
  args.out = layout.tensors[kValues];
  args.index = layout.tensors[kIndex];
  args.source = layout.tensors[kSource];
  args.count = layout.count();
  args.dims = layout.dims();
  args.size = layout.size;
  args.stride = layout.stride;
  args.repeats = repeated.size;
  args.out_repeat_stride = repeated.strides[kValues];
  args.source_repeat_stride = repeated.strides[kSource];
  plan.choose(
      target, [&](const auto& variant) { return cost_of(target, args, variant); },
      [&](const auto& variant) {
        return grid_for(args, variant.config)[1] <= runtime::kMaxGrid[1];
      });
  if (plan.variant) {
    plan.grid = grid_for(args, plan.variant->config);
  }
  return plan;
}

// Where the index is expanded along an outer axis, a program may read it once for several steps.
Plan<Gather> plan_copies(const Target& target, const Layout& layout) {
  constexpr Index kMinRun = 256;  // a program's worth of elements inside that axis
  const Plan<Gather> flat = plan_for(target, layout, {1, {}});
  Index inside = 1;
  for (size_t d = 0; d < layout.axes.size(); inside *= layout.axes[d++].size) {
    if (layout.axes[d].strides[kIndex] == 0 && inside >= kMinRun) {
      Layout rest = layout;
      rest.axes.erase(rest.axes.begin() + d);
      const Plan<Gather> repeating = plan_for(target, rest, layout.axes[d]);
      return repeating.cost <= flat.cost ? repeating : flat;
    }
  }
  return flat;
}

}  // namespace

c10::ScalarType bits_of(Index bytes) {
  switch (bytes) {
    case 1:
      return at::kByte;
    case 2:
      return at::kShort;
    case 4:
      return at::kInt;
    case 8:
      return at::kLong;
    default:
      return at::kComplexDouble;
  }
}

void copy_elements(const Target& target, const at::Tensor& out, const at::Tensor& source,
                   int64_t dim, const at::Tensor& index) {
  as_widest_elements(Layout(out, index, source, dim)).for_each_piece([&](const Layout& piece) {
    runtime::launch(target, plan_copies(target, piece));
  });
}

}  // namespace gems::ops::gather
