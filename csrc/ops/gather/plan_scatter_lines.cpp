#include "ops/gather/plan_scatter_lines.h"

#include <bit>

#include "ops/gather/layout.h"

namespace gems::ops::gather {
namespace {

using kernels::ScatterLines;
using runtime::ceil_div;
using runtime::Plan;
using runtime::round_up;
using runtime::Target;

constexpr Index kQuad = 4;  // the slots that are cleared or read at once

Index power_of_two_from(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<uint64_t>(count)));
}
Index power_of_two_to(Index count) { return power_of_two_from(count / 2 + 1); }

// The bitwise OR of the length and strides of out's contiguous runs. A power of two divides it only
// if it divides them all, so one guard checks whether out can be written by vectors.
Index run_length(const Layout& lines, bool across) {
  Index bits = across ? lines.axes[0].size | lines.stride | (lines.axes[0].strides[kSource] != 1)
                      : lines.size | (lines.stride != 1);
  for (size_t d = across; d < lines.axes.size(); ++d) {
    bits |= lines.axes[d].strides[kSource];
  }
  return bits;
}

// How programs share out the result, and a line's terms.
struct Shares {
  Index lines, window, windows, tiles;
  runtime::Split split;
};

Shares share_out(const Target& target, const ScatterLines::Args& args,
                 const runtime::Variant<ScatterLines>& variant) {
  // With lanes across the lines, a warp needs this many to read whole sectors. With lanes along
  // them, fewer lanes to a line let each thread merge more neighbouring terms.
  constexpr Index kMinLinesAcross = 32, kLanesAlong = 16;
  // Below this many terms for each element, a split costs more to add to memory than it saves.
  constexpr Index kMinTermsPerElement = 4;
  constexpr Index kMinProgramsPerSm = 2;
  const ScatterLines::Config& config = variant.config;

  Index lines = power_of_two_to(config.slots / round_up(args.size, kQuad));
  const Index busy = power_of_two_from(ceil_div(config.threads * config.unroll, args.terms));
  const Index spread = power_of_two_to(args.count / (kMinProgramsPerSm * target.multiprocessors));
  lines = args.lanes_across
              ? std::max(lines, kMinLinesAcross)
              : std::min({lines, spread, std::max(config.threads / kLanesAlong, busy)});
  lines = std::min({lines, power_of_two_from(args.count), config.threads});
  const Index window =
      round_up(ceil_div(args.size, ceil_div(args.size, config.slots / lines)), kQuad);
  const Index windows = ceil_div(args.size, window), tiles = ceil_div(args.count, lines) * windows;
  const Index min_terms =
      std::max(kMinTermsPerElement * window, config.unroll * config.threads / lines);
  const Index occupancy = runtime::occupancy(target, variant, config.slots * sizeof(float));
  return {lines, window, windows, tiles,
          runtime::split_loop(target, args.terms, tiles, occupancy, min_terms)};
}

// Fitted to sweeps on an H200.
double microseconds(const Target& target, const ScatterLines::Args& args,
                    const runtime::Variant<ScatterLines>& variant) {
  constexpr double kWarpCycles = 100, kTermCycles = 0.6;
  constexpr double kVectorElementCycles = 0.07, kScalarElementCycles = 0.12,
                   kAddedElementCycles = 0.5;
  constexpr double kBusyWarps = 24;  // on a multiprocessor
  const Shares shares = share_out(target, args, variant);
  const bool is_split = shares.split.count > 1;
  const auto programs = static_cast<double>(shares.tiles * shares.split.count);
  const double per_element = is_split                    ? kAddedElementCycles
                             : variant.config.vector > 1 ? kVectorElementCycles
                                                         : kScalarElementCycles;
  const double each =
      variant.warps * kWarpCycles +
      shares.lines * (shares.split.chunk * kTermCycles + shares.window * per_element);
  const double at_once = std::max(programs / target.multiprocessors, kBusyWarps / variant.warps);
  return each * at_once / runtime::kCyclesPerMicrosecond +
         (is_split ? runtime::kLaunchMicroseconds : 0);
}

}  // namespace

Plan<ScatterLines> plan_lines(const Target& target, const at::Tensor& out, const at::Tensor& grad,
                              int64_t dim, const at::Tensor& index) {
  Plan<ScatterLines> plan;
  const Layout lines(grad, index, out, dim, /*whole=*/false);
  if (!lines.fits_kernels() || out.numel() == 0) {
    return plan;
  }
  auto& args = plan.args;
  args.out = lines.tensors[kSource];
  args.index = lines.tensors[kIndex];
  args.grad = lines.tensors[kValues];
  args.count = lines.count();
  args.dims = lines.dims();
  args.terms = size_along(index, dim);
  args.grad_stride = stride_along(grad, dim);
  args.index_stride = stride_along(index, dim);
  args.size = lines.size;
  args.out_stride = lines.stride;
  args.lanes_across = lines.stride != 1 && !lines.axes.empty();
  args.out_run = run_length(lines, args.lanes_across);
  plan.choose(target, [&](const auto& variant) { return microseconds(target, args, variant); });
  if (plan.variant) {
    const Shares shares = share_out(target, args, *plan.variant);
    args.line_bits = std::countr_zero(static_cast<uint64_t>(shares.lines));
    args.window = shares.window;
    args.chunk = shares.split.chunk;
    plan.grid = {shares.tiles, shares.split.count};
  }
  return plan;
}

}  // namespace gems::ops::gather
