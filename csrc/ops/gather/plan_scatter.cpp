#include "ops/gather/plan_scatter.h"

#include <ATen/OpMathType.h>

#include "dispatch/tensors.h"
#include "kernels/scatter.h"
#include "ops/gather/layout.h"
#include "ops/gather/plan_scatter_lines.h"
#include "runtime/launch.h"

namespace gems::ops::gather {
namespace {

using kernels::Scatter;
using kernels::ScatterFill;
using runtime::ceil_div;
using runtime::Plan;
using runtime::Pointer;
using runtime::pointer_to;
using runtime::Target;

// Rounds `sums` into `out`, or with none zeroes it. Both are whole allocations.
void fill(const Target& target, const at::Tensor& out, const at::Tensor& sums = {}) {
  if (out.numel() == 0) {
    return;
  }
  Plan<ScatterFill> plan;
  auto& args = plan.args;
  args.count = out.numel() * (out.is_complex() ? 2 : 1);
  args.out = {pointer_to(out).address, args.count, c10::toRealValueType(out.scalar_type())};
  args.sums = pointer_to(sums);
  plan.choose(target, runtime::prefer_index32);
  plan.grid[0] = ceil_div(args.count, plan.variant->config.block);
  runtime::launch(target, plan);
}

// One of the scatter kernel's five passes, which it tells apart by the pointers that it is given.
// `out` and `sums` are laid out as the layout's source is.
struct Pass {
  bool reads_grad = false;
  Pointer sums{}, out{};

  static Pass check() { return {}; }
  static Pass zero(Pointer sums) { return {.sums = sums}; }
  static Pass add(Pointer sums) { return {.reads_grad = true, .sums = sums}; }
  static Pass round(Pointer out, Pointer sums) { return {.sums = sums, .out = out}; }
  static Pass store(Pointer out) { return {.reads_grad = true, .out = out}; }
};

Plan<Scatter> plan_pass(const Target& target, const Layout& layout, const Pass& pass) {
  Plan<Scatter> plan;
  auto& args = plan.args;
  args.out = pass.out;
  args.sums = pass.sums;
  args.index = layout.tensors[kIndex];
  args.grad = pass.reads_grad ? layout.tensors[kValues] : Pointer{};
  args.count = layout.count();
  args.dims = layout.dims();
  args.size = layout.size;
  args.stride = layout.stride;
  plan.choose(target, [](const auto& variant) {
    return runtime::prefer_index32(variant) / variant.config.vector;
  });
  const Scatter::Config& config = plan.variant->config;
  plan.grid[0] = ceil_div(args.count, config.threads * config.unroll * config.vector);
  return plan;
}

void run(const Target& target, const Layout& layout, const Pass& pass) {
  layout.for_each_piece([&](const Layout& piece) {
    const Index skipped = layout.tensors[kSource].span - piece.tensors[kSource].span;
    runtime::launch(target, plan_pass(target, piece,
                                      {pass.reads_grad, pass.sums.advanced(skipped),
                                       pass.out.advanced(skipped)}));
  });
}

// How sums are formed in global memory.
enum class Route {
  kInPlace,  // the result's dtype is wide enough
  kAlone,    // one index a line, so nothing collides
  kSparse,   // in fp32 scratch, of which only the elements that are indexed are touched
  kDense,    // in fp32 scratch, zeroed and rounded whole
};

Route route_for(const at::Tensor& out, int64_t dim, const at::Tensor& index) {
  // The sparse route's two extra passes cost as much for one index as the dense route's fills do
  // for this many elements.
  constexpr Index kElementsPerIndex = 8;
  if (at::toOpMathType(out.scalar_type()) == out.scalar_type()) {
    return Route::kInPlace;
  }
  if (size_along(index, dim) == 1) {
    return Route::kAlone;
  }
  return index.numel() < out.numel() / kElementsPerIndex ? Route::kSparse : Route::kDense;
}

// Fitted to sweeps on an H200, where the L2 cache does the additions.
double microseconds(Route route, const at::Tensor& out, const Layout& layout) {
  constexpr double kPerScattered = 12.5e-6, kPerCoalesced = 2e-6;
  constexpr double kPerContended = 0.018;  // for each term that lands on the same element
  const auto terms = static_cast<double>(layout.count());
  const bool rows = !layout.axes.empty() && layout.axes[0].strides[kIndex] == 0;
  const double pass =
      runtime::kLaunchMicroseconds +
      terms * std::max(kPerCoalesced, kPerScattered / (rows ? layout.axes[0].size : 1));
  const double contention = kPerContended * terms / std::max<Index>(out.numel(), 1);
  const double scratch = route == Route::kDense ? 2.0 * sizeof(float) * out.numel() : 0;
  const double fills = (out.nbytes() + scratch) / runtime::kBytesPerMicrosecond +
                       (route == Route::kDense ? 2 : 1) * runtime::kLaunchMicroseconds;
  return fills + pass * (route == Route::kSparse ? 3 : 1) + contention;
}

void sum_in_memory(const Target& target, const at::Tensor& out, const Layout& layout, Route route) {
  if (route == Route::kInPlace || route == Route::kAlone) {
    fill(target, out);
    const Pointer result = pointer_to(out);
    return run(target, layout, route == Route::kAlone ? Pass::store(result) : Pass::add(result));
  }
  const at::Tensor scratch = dispatch::allocate(out.sym_sizes(), at::kFloat, out.device());
  const Pointer sums = pointer_to(scratch);
  if (route == Route::kSparse) {
    fill(target, out);
    run(target, layout, Pass::zero(sums));
    run(target, layout, Pass::add(sums));
    run(target, layout, Pass::round(pointer_to(out), sums));
  } else {
    fill(target, scratch);
    run(target, layout, Pass::add(sums));
    fill(target, out, scratch);
  }
}

void sum_on_chip(const Target& target, const at::Tensor& out, Plan<kernels::ScatterLines>& plan) {
  const bool is_split = plan.grid[1] > 1, rounds = is_split && out.scalar_type() != at::kFloat;
  const at::Tensor sums =
      rounds ? dispatch::allocate(out.sym_sizes(), at::kFloat, out.device()) : out;
  // The kernel writes only the lines that the index has.
  if (is_split || plan.args.count * plan.args.size < out.numel()) {
    fill(target, sums);
  }
  plan.args.sums = is_split ? pointer_to(sums) : Pointer{};
  runtime::launch(target, plan);
  if (rounds) {
    fill(target, out, sums);
  }
}

}  // namespace

void scatter_sums(const Target& target, const at::Tensor& out, const at::Tensor& grad, int64_t dim,
                  const at::Tensor& index) {
  auto on_chip = plan_lines(target, out, grad, dim, index);
  const Layout layout(grad, index, out, dim);
  const Route route = route_for(out, dim, index);
  const double in_memory = runtime::is_forced<Scatter>() ? 0 : microseconds(route, out, layout);
  on_chip.cost < in_memory ? sum_on_chip(target, out, on_chip)
                           : sum_in_memory(target, out, layout, route);
}

// Fitted to random calls on an H200 (benchmarks/survey.py --direct).
bool outgrows_the_cache(const at::Tensor& grad, const at::Tensor& self, int64_t dim,
                        const at::Tensor& index) {
  constexpr Index kCachedElements = 6'000'000, kManyTerms = 200'000;
  // Lines up to the first length are summed on chip. So are contiguous ones up to the second, if
  // there is a term for every few elements.
  constexpr Index kShortLine = 1024, kLongestLine = 8192, kElementsPerTerm = 16;
  if (grad.element_size() != 2 || self.numel() <= kCachedElements || index.numel() < kManyTerms) {
    return false;
  }
  const Index size = size_along(self, dim), terms = size_along(index, dim);
  const bool dense_rows =
      dim == self.dim() - 1 && size <= kLongestLine && terms * kElementsPerTerm >= size;
  return terms > 1 && size > kShortLine && !dense_rows;
}

void check_indices(const Target& target, const at::Tensor& index, int64_t size) {
  Layout layout(index, index, index, 0);
  layout.size = size;
  run(target, layout, Pass::check());
}

}  // namespace gems::ops::gather
