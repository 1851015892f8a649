#include "kernels/kron_odd.h"
#include "ops/kron/kernels.h"
#include "runtime/footprint.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronOdd;
using runtime::ceil_div;
using runtime::Target;

constexpr Index kVector = 8;

// A run is the innermost axis, and if it `spans` the next one too. The others are the rows.
struct Runs {
  KronOdd::Args args;
  Index y_rows = 1;

  Runs(const Problem& problem, bool spans) {
    const int y = problem.layout.inner(), x = 1 - y;
    args.out = problem.out;
    args.x = problem.factors[x];
    args.y = problem.factors[y];
    args.length = args.x_rows = 1;
    size_t run_rank = 0, x_rank = 0, y_rank = 0;
    for (const auto& [factor, size, stride, strides, unused] : problem.layout.axes()) {
      if (run_rank <= spans) {
        args.run_dims[run_rank++] = {size, {stride, strides[x], strides[y]}};
        args.length *= size;
      } else if (factor == x) {
        args.x_dims[x_rank++] = {size, {stride, strides[x]}};
        args.x_rows *= size;
      } else {
        args.y_dims[y_rank++] = {size, {stride, strides[y]}};
        y_rows *= size;
      }
    }
  }

  Index across(const KronOdd::Config& tile) const {
    return y_rows * ceil_div(args.length, kVector * tile.block);
  }
};

void run(const Target& target, const Problem& problem, const Tactic& tactic) {
  const auto* variant = static_cast<const runtime::Variant<KronOdd>*>(tactic.program);
  const Runs runs(problem, variant->config.spans);
  runtime::Plan<KronOdd> plan{variant, runs.args};
  plan.args.chunk = tactic.chunk;
  plan.grid = {runs.across(variant->config), ceil_div(runs.args.x_rows, tactic.chunk)};
  runtime::launch(target, plan);
}

void offer_chunks(const Offers& offers, const Runs& runs,
                  const runtime::Variant<KronOdd>& variant) {
  const Target& target = offers.choice.target();
  const KronOdd::Args& args = runs.args;
  const Index bytes = offers.problem.element_bytes, across = runs.across(variant.config);
  const double all_runs = 1.0 * args.x_rows * runs.y_rows;
  const auto ys = runtime::Footprint(bytes).by(std::min(args.length, args.run_dims[0].size),
                                               args.run_dims[0].strides[2]);
  Index offered = 0;
  for (const Index wanted : {8, 16}) {
    const runtime::Split split =
        runtime::split_loop(target, args.x_rows, across, 1.0 * args.x_rows * across, wanted);
    if (std::exchange(offered, split.chunk) != split.chunk) {
      const double windows = 1.0 * runs.y_rows * split.count;
      const double segments = 1.0 * args.length / args.run_dims[0].size;
      const runtime::Work totals{.l2_bytes = all_runs * args.length * bytes + windows * ys.bytes(),
                                 .requests = windows * segments * ys.lines() * (2 * kVector - 1),
                                 .atomics = 2 * all_runs};
      offers.add({run, &variant, split.chunk},
                 runtime::scheduled(target, totals, across * split.count, split.chunk,
                                    runtime::occupancy(target, variant)));
    }
  }
}

}  // namespace

void offer_odd(const Offers& offers) {
  const Problem& problem = offers.problem;
  const c10::ArrayRef<Axis> axes = problem.layout.axes();
  const auto is_odd = [](const Axis& axis) { return axis.product_stride % kVector != 0; };
  const bool has_odd_rows = std::ranges::any_of(axes.slice(1), is_odd) ||
                            problem.out.address % runtime::kVectorBytes != 0;
  if (problem.addend || problem.element_bytes != 2 || problem.layout.rank(kBoth) > 0 ||
      !has_odd_rows || axes[0].product_stride != 1 || axes[0].size < 2 * kVector) {
    return;
  }
  const bool may_span =
      axes.size() > 1 && axes[1].factor != axes[0].factor && axes[1].product_stride == axes[0].size;
  for (int spans = 0; spans <= may_span; ++spans) {
    const Runs runs(problem, spans);
    runtime::for_each_variant<KronOdd>(offers.choice.target(), runs.args, [&](const auto& variant) {
      if (variant.config.spans == spans) {
        offer_chunks(offers, runs, variant);
      }
    });
  }
}

}  // namespace gems::ops::kron
