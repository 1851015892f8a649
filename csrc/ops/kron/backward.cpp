#include "ops/kron/backward.h"

#include <c10/util/accumulate.h>

#include "kernels/kron_backward.h"
#include "ops/reduction.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronBackward;
using kernels::KronBackwardSum;
using runtime::ceil_div;
using runtime::Plan;
using runtime::pointer_to;
using runtime::Target;

// The factor along which the lanes run: the one that is innermost in memory, unless it is too
// small to occupy them. Its rows are then so short that lanes along the other still share sectors.
int lane_factor(const Layout& layout, Index element_bytes) {
  constexpr Index kSmallFactor = 32, kShortRowBytes = 32;
  const int inner = layout.inner();
  const bool small = layout.count(inner) <= std::min(kSmallFactor, layout.count(1 - inner)) &&
                     layout.axes().front().size * element_bytes <= kShortRowBytes;
  return small ? 1 - inner : inner;
}

Reduction::Tile tile_of(const KronBackward::Config& config) {
  return {config.block_y, config.block_x, config.block_y, config.vector};
}

Plan<KronBackward> plan_products(const Target& target, const at::Tensor& grad, const Layout& layout,
                                 const std::array<const Side*, 2>& sides, bool batched) {
  const int y = lane_factor(layout, grad.element_size()), x = 1 - y;
  Plan<KronBackward> plan;
  auto& args = plan.args;
  args.grad = pointer_to(grad);
  args.x = pointer_to(sides[x]->value);
  args.y = pointer_to(sides[y]->value);
  args.x_grad = pointer_to(sides[x]->gradient);
  args.y_grad = pointer_to(sides[y]->gradient);
  args.x_count = layout.count(x);
  args.y_count = layout.count(y);
  args.x_dims = layout.dims(x);
  args.y_dims = layout.dims(y);
  const Index batches = batched ? grad.size(0) : 1;
  if (batched) {
    const auto stride = [](const at::Tensor& each) { return each.defined() ? each.stride(0) : 0; };
    args.grad_batch_stride = stride(grad);
    args.x_batch_stride = stride(sides[x]->value);
    args.y_batch_stride = stride(sides[y]->value);
  }

  constexpr Index kWarpsPerSm = 16;  // one full wave, at the kernels' register budget
  // Holds y's partial sums to a sixteenth of a 16-bit gradient's size.
  constexpr Index kMinRowsPerPart = 32;
  const Reduction problem{args.y_count, args.x_count, batches, grad.element_size(),
                          kMinRowsPerPart};
  const auto split_for = [&](const runtime::Variant<KronBackward>& variant) {
    return problem.split(target, tile_of(variant.config), kWarpsPerSm / variant.warps);
  };
  plan.choose(target, [&](const auto& variant) {
    return problem.cost(target, tile_of(variant.config), split_for(variant)) *
           runtime::prefer_narrow(variant);
  });
  const runtime::Split split = split_for(*plan.variant);
  args.chunk = split.chunk;
  plan.grid = {problem.tiles(tile_of(plan.variant->config)), split.parts};
  return plan;
}

// For a factor with too many dimensions: the same sums, over a copy of `grad` as a matrix.
void differentiate_as_matrix(const Target& target, const at::Tensor& grad, const Side& a,
                             const Side& b, runtime::Scalar alpha) {
  const std::array<Index, 2> column = {c10::multiply_integers(a.sizes), 1};
  const std::array<Index, 1> row = {c10::multiply_integers(b.sizes)};
  const auto flattened = [](const Side& side, c10::IntArrayRef sizes) {
    return Side{sizes, side.value.defined() ? side.value.reshape(sizes) : side.value,
                side.gradient};
  };
  differentiate(target, separate_factors(grad, a.factor(), b.factor()).reshape({column[0], row[0]}),
                flattened(a, column), flattened(b, row), alpha);
}

// The Dims of one item's gradient, and then of the batch.
runtime::Dims with_batches(runtime::Dims dims, Index count, Index batches) {
  if (batches > 1) {
    *std::ranges::find(dims, 0, &runtime::Dim::size) = {batches, {0, 0, count}};
  }
  return dims;
}

void run(const Target& target, const at::Tensor& grad, const Layout& layout, const Side& a,
         const Side& b, runtime::Scalar alpha, bool batched) {
  Plan<KronBackward> plan = plan_products(target, grad, layout, {&a, &b}, batched);
  auto& args = plan.args;
  args.alpha = alpha;
  const Index batches = batched ? grad.size(0) : 1;
  const SplitSums x(args.x_grad.span, plan.grid[0] / batches, grad.scalar_type(), grad.device());
  const SplitSums y(args.y_grad.span, plan.grid[1], grad.scalar_type(), grad.device());
  args.x_partials = x.partials();
  args.y_partials = y.partials();
  runtime::launch(target, plan);
  finish(target, {args.x_grad, with_batches(args.x_dims, args.x_count, batches), x},
         {args.y_grad, with_batches(args.y_dims, args.y_count, batches), y});
}

}  // namespace

void differentiate(const Target& target, const at::Tensor& grad, const Side& a, const Side& b,
                   runtime::Scalar alpha) {
  const Layout layout(grad, a.factor(), b.factor(), {.gradients = true});
  if (!layout.fits_kernels()) {
    return differentiate_as_matrix(target, grad, a, b, alpha);
  }
  run(target, grad, layout, a, b, alpha, /*batched=*/false);
}

void differentiate_batches(const Target& target, const at::Tensor& grad, const Side& a,
                           const Side& b) {
  const auto item = [](const Factor& all) {
    return Factor{all.sizes.slice(1), all.strides.slice(!all.strides.empty())};
  };
  const Layout layout(grad[0], item(a.factor()), item(b.factor()), {.gradients = true});
  run(target, grad, layout, a, b, {1}, /*batched=*/true);
}

void finish(const Target& target, const Unfinished& x, const Unfinished& y) {
  if (!x.sums.needed() && !y.sums.needed()) {
    return;
  }
  Plan<KronBackwardSum> plan;
  auto& args = plan.args;
  args.x_grad = x.gradient;
  args.x_dims = x.dims;
  args.x_partials = x.sums.partials();
  args.x_count = x.sums.count();
  args.y_grad = y.gradient;
  args.y_dims = y.dims;
  args.y_partials = y.sums.partials();
  args.y_count = y.sums.count();
  plan.choose(target, runtime::prefer_narrow);
  args.x_width = x.sums.width(plan.variant->config);
  args.y_width = y.sums.width(plan.variant->config);
  args.x_programs = ceil_div(args.x_count, args.x_width);
  plan.grid[0] = args.x_programs + ceil_div(args.y_count, args.y_width);
  runtime::launch(target, plan);
}

}  // namespace gems::ops::kron
