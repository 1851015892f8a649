#include "ops/kron/plan_gradients.h"

#include <c10/util/accumulate.h>

#include "kernels/kron_backward.h"
#include "ops/kron/pieces.h"
#include "ops/reduction.h"
#include "ops/split_sums.h"
#include "runtime/launch.h"

namespace gems::ops::kron {
namespace {

using kernels::KronBackward;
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

void set_layout(KronBackward::Args& args, const Layout& layout, int y) {
  args.x_count = layout.count(1 - y);
  args.y_count = layout.count(y);
  args.x_dims = layout.dims(1 - y);
  args.y_dims = layout.dims(y);
}

KronBackward::Args describe(const at::Tensor& grad, const Side& x, const Side& y, Index batches) {
  KronBackward::Args args;
  args.grad = pointer_to(grad);
  args.x = pointer_to(x.value);
  args.y = pointer_to(y.value);
  args.x_grad = pointer_to(x.gradient);
  args.y_grad = pointer_to(y.gradient);
  if (batches > 1) {
    const auto stride = [](const at::Tensor& each) { return each.defined() ? each.stride(0) : 0; };
    args.grad_batch_stride = stride(grad);
    args.x_batch_stride = stride(x.value);
    args.y_batch_stride = stride(y.value);
  }
  return args;
}

KronBackward::Args part_of(KronBackward::Args args, const Piece& piece, int y) {
  args.grad = piece.in_product(args.grad);
  args.x = piece.in_factor(1 - y, args.x);
  args.y = piece.in_factor(y, args.y);
  args.x_grad = piece.in_gradient(1 - y, args.x_grad);
  args.y_grad = piece.in_gradient(y, args.y_grad);
  set_layout(args, piece.layout, y);
  return args;
}

using Plans = c10::SmallVector<Plan<KronBackward>, 1>;

// All the pieces share one variant and one split, so that every sum has the same number of terms.
void arrange(const Target& target, Plans& plans, Index batches, Index element_bytes) {
  constexpr Index kWarpsPerSm = 16;  // one full wave, at the kernels' register budget
  // Holds y's partial sums to a sixteenth of a 16-bit gradient's size.
  constexpr Index kMinRowsPerSplit = 32;
  const auto problem_of = [&](const Plan<KronBackward>& plan) {
    return Reduction{plan.args.y_count, plan.args.x_count, batches, element_bytes,
                     kMinRowsPerSplit};
  };
  const Reduction largest = problem_of(plans[0]);
  const auto split_for = [&](const runtime::Variant<KronBackward>& variant) {
    return largest.split(target, tile_of(variant.config), kWarpsPerSm / variant.warps);
  };
  plans[0].choose(
      target,
      [&](const auto& variant) {
        return largest.cost(target, tile_of(variant.config), split_for(variant)) *
               runtime::prefer_index32(variant);
      },
      [&](const auto& variant) {
        return std::all_of(plans.begin() + 1, plans.end(),
                           [&](const auto& plan) { return variant.accepts(plan.args); });
      });
  const runtime::Split split = split_for(*plans[0].variant);
  for (Plan<KronBackward>& plan : plans) {
    plan.variant = plans[0].variant;
    plan.args.chunk = split.chunk;
    plan.grid = {problem_of(plan).tiles(tile_of(plan.variant->config)), split.count};
  }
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
    *std::ranges::find(dims, 0, &runtime::Dim::size) = result_dim(batches, count);
  }
  return dims;
}

// `layout` is of one of the `batches`, which together fit 32-bit offsets if there are several.
void run(const Target& target, const at::Tensor& grad, const Layout& layout, const Side& a,
         const Side& b, runtime::Scalar alpha, Index batches) {
  const int y = lane_factor(layout, grad.element_size()), x = 1 - y;
  KronBackward::Args whole = y ? describe(grad, a, b, batches) : describe(grad, b, a, batches);
  whole.alpha = alpha;
  set_layout(whole, layout, y);
  const auto pieces = cut(layout);
  Plans plans;
  for (const Piece& piece : pieces) {
    plans.push_back({nullptr, pieces.size() > 1 ? part_of(whole, piece, y) : whole});
  }
  arrange(target, plans, batches, grad.element_size());

  // Pieces that cover the same range of a factor each add their own splits to that range's sums.
  const auto splits_before = [&](size_t end, int factor, Index first) {
    Index splits = 0;
    for (size_t i = 0; i < end; ++i) {
      const Index own = factor == x ? plans[i].grid[0] / batches : plans[i].grid[1];
      splits += pieces[i].firsts[factor] == first ? own : 0;
    }
    return splits;
  };
  const auto sums_for = [&](int factor, const runtime::Pointer& gradient) {
    return SplitSums(gradient.span, splits_before(pieces.size(), factor, 0), grad.scalar_type(),
                     grad.device());
  };
  const SplitSums x_sums = sums_for(x, whole.x_grad), y_sums = sums_for(y, whole.y_grad);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Index x_first = pieces[i].firsts[x], y_first = pieces[i].firsts[y];
    plans[i].args.x_partials = x_sums.partials(x_first, splits_before(i, x, x_first));
    plans[i].args.y_partials = y_sums.partials(y_first, splits_before(i, y, y_first));
    runtime::launch(target, plans[i]);
  }
  finish(target, {whole.x_grad, with_batches(whole.x_dims, whole.x_count, batches), x_sums},
         {whole.y_grad, with_batches(whole.y_dims, whole.y_count, batches), y_sums});
}

}  // namespace

void differentiate(const Target& target, const at::Tensor& grad, const Side& a, const Side& b,
                   runtime::Scalar alpha) {
  const Layout layout(grad, a.factor(), b.factor(), {.gradients = true});
  if (!layout.fits_kernels()) {
    return differentiate_as_matrix(target, grad, a, b, alpha);
  }
  run(target, grad, layout, a, b, alpha, /*batches=*/1);
}

void differentiate_batches(const Target& target, const at::Tensor& grad, const Side& a,
                           const Side& b) {
  const Index batches = grad.size(0);
  if (batches > 1 && pointer_to(grad).span >= runtime::kIndex32Limit) {
    for (const size_t which : {0, 1}) {
      const auto half = [&](const at::Tensor& all) {
        return all.defined() ? all.chunk(2)[which] : all;
      };
      const auto halved = [&](const Side& side) {
        const at::Tensor& all = side.gradient;
        return Side{side.sizes, half(side.value),
                    half(all.defined() ? all.view({batches, -1}) : all)};
      };
      differentiate_batches(target, half(grad), halved(a), halved(b));
    }
    return;
  }
  const auto item = [](const Factor& all) {
    return Factor{all.sizes.slice(1), all.strides.slice(!all.strides.empty())};
  };
  const Layout layout(grad[0], item(a.factor()), item(b.factor()), {.gradients = true});
  run(target, grad, layout, a, b, {1}, batches);
}

}  // namespace gems::ops::kron
