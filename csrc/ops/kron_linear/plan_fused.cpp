#include "ops/kron_linear/plan_fused.h"

#include "kernels/kron_linear.h"
#include "kernels/kron_linear_backward.h"
#include "ops/matmul/product.h"
#include "ops/split_sums.h"
#include "runtime/launch.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using kernels::KronLinear;
using kernels::KronLinearBackward;
using runtime::Batch;
using runtime::ceil_div;
using runtime::Index;
using runtime::Plan;
using runtime::pointer_to;
using runtime::Target;

// Spares a call that no variant takes the copies below.
bool may_fit(const Tensor& input, at::TensorList factors) {
  const bool is_fp32 = input.scalar_type() == at::kFloat;
  const Index largest_first = is_fp32 ? 64 : 128, widest_second = is_fp32 ? 64 : 384;
  return factors.size() == 2 && (input.element_size() == 2 || is_fp32) && input.numel() > 0 &&
         std::max(factors[0].size(0), factors[0].size(1)) <= largest_first &&
         factors[1].size(1) <= widest_second;
}

// With the leading dimensions as one, which copies only where their strides do not allow it.
Tensor as_rows(const Tensor& tokens) {
  return tokens.dim() == 2 || tokens.is_contiguous() ? tokens
                                                     : tokens.reshape({-1, tokens.size(-1)});
}

// Each of `as_rows` as a matrix of `width` columns.
Batch as_matrices(const Tensor& rows, Index width) {
  const Index features = rows.size(-1), step = features > 1 ? rows.stride(-1) : 1;
  const Index pitch = rows.numel() == features ? 0 : rows.dim() == 2 ? rows.stride(0) : features;
  return {pointer_to(rows), pitch, width * step, step, (features - 1) * step + 1};
}

Tensor with_a_unit_stride(const Tensor& matrix) {
  return matrix.stride(0) == 1 || matrix.stride(1) == 1 ? matrix : matrix.contiguous();
}

template <class Args>
Args arguments_for(const Tensor& rows, const Tensor& a, const Tensor& b) {
  Args args;
  args.x = as_matrices(rows, b.size(1));
  args.a = matmul::as_batch(a);
  args.b = pointer_to(b);
  args.b_by_columns = b.stride(0) == 1 && b.stride(1) != 1;
  args.b_pitch = b.stride(args.b_by_columns);
  args.a_rows = a.size(0);
  args.a_columns = a.size(1);
  args.b_rows = b.size(0);
  args.b_columns = b.size(1);
  args.tokens = rows.numel() / rows.size(-1);
  return args;
}

bool lie_end_to_end(const Batch& tokens, Index rows) {
  return tokens.batch_stride == rows * tokens.row_stride;
}

// How many tokens share a tile, or 0 if one does not fit. Offsets within a tile are 32-bit, so
// tokens that lie far apart go one at a time. By scalars, so do any with gaps between them.
template <class Args, class Config>
Index group_of(const Args& args, const Batch& results, const Config& tile) {
  const Index fitting = std::min(tile.rows / std::max(args.a_rows, args.a_columns), args.tokens);
  const bool near =
      std::max(args.x.batch_stride, results.batch_stride) < runtime::kIndex32Limit / tile.rows;
  const bool dense = lie_end_to_end(args.x, args.a_columns) && lie_end_to_end(results, args.a_rows);
  return tile.groups && near && (tile.vector > 1 || dense) ? fitting : std::min<Index>(fitting, 1);
}

// Matrices of `group` tokens, of `rows` rows each. It has no data unless the tokens lie end to end.
runtime::Descriptor in_groups(const Batch& all, Index tokens, Index group, Index rows,
                              Index columns) {
  if (group > 1 && !lie_end_to_end(all, rows)) {
    return {};
  }
  const Index pitch = tokens > 1 ? group * all.batch_stride : rows * all.row_stride;
  return {all.data,
          {tokens / group, group * rows, columns},
          {pitch, all.row_stride, all.column_stride}};
}

// The arguments that depend on the variant.
KronLinear::Args fitted(KronLinear::Args args, const KronLinear::Config& tile) {
  args.group = group_of(args, args.out, tile);
  const auto describe = [&](runtime::Descriptor& x, runtime::Descriptor& out, Index group) {
    x = in_groups(args.x, args.tokens, group, args.a_columns, args.b_columns);
    out = in_groups(args.out, args.tokens, group, args.a_rows, args.b_rows);
  };
  if (tile.tma && args.group > 0) {
    describe(args.x_tokens, args.out_tokens, 1);
    if (tile.groups) {
      describe(args.x_groups, args.out_groups, args.group);
    }
  }
  return args;
}

// How programs share the work: one full wave of them, each with a whole number of groups.
struct Shares {
  Index group, slabs;
  runtime::Split groups;
};

Shares share_out(const Target& target, const KronLinear::Args& args,
                 const runtime::Variant<KronLinear>& variant) {
  const KronLinear::Config& tile = variant.config;
  const Index group = group_of(args, args.out, tile);
  const Index slabs = ceil_div(args.b_rows, tile.block_out * tile.out_blocks);
  return {group, slabs,
          runtime::split_loop(target, ceil_div(args.tokens, group), slabs,
                              runtime::occupancy(target, variant))};
}

// Of one multiprocessor. The figures are fitted to sweeps on an H200.
double cycles(const Target& target, const KronLinear::Args& args,
              const runtime::Variant<KronLinear>& variant) {
  constexpr double kPerMultiplyAdd = 1 / 2000.0, kPerKeptElement = 0.2, kStepWait = 600;
  constexpr double kPerCopied = 0.03, kPerScalar = 0.3;
  constexpr double kPerVectorElement = 0.24;  // shared among the warps
  constexpr double kBiasBranch = 1.1;
  // Each slab reads and mixes the tokens again. Past this many the chain is faster, unless the
  // tokens are so few that a second launch is what counts.
  constexpr Index kMostSlabs = 4, kFewSteps = 2;
  constexpr double kLeastUsedShare = 0.2;  // of an fp32 tile, under which the chain is faster

  const KronLinear::Config& tile = variant.config;
  const auto [group, slabs, split] = share_out(target, args, variant);
  const Index programs = ceil_div(split.count * slabs, target.multiprocessors);
  const double k = tile.block_in * tile.in_blocks, n = tile.block_out * tile.out_blocks;
  const double used = group * (args.a_columns * args.b_columns + args.a_rows * args.b_rows) /
                      (slabs * tile.rows * (k + n));
  if ((slabs > kMostSlabs && programs * split.chunk > kFewSteps) ||
      (tile.bf16x6 && used < kLeastUsedShare)) {
    return std::numeric_limits<double>::infinity();
  }
  const double per_element = tile.tma          ? kPerCopied
                             : tile.vector > 1 ? kPerVectorElement / variant.warps
                                               : kPerScalar;
  const double step = tile.rows * (k * (tile.rows + n) * kPerMultiplyAdd + (k + n) * per_element) *
                      (tile.bias ? kBiasBranch : 1);
  const Index left_over = tile.tma ? args.tokens % group : 0;
  return (tile.rows * tile.rows + k * n) * kPerKeptElement +
         (split.chunk * programs + left_over) * step + (split.chunk + left_over) * kStepWait;
}

Plan<KronLinear> plan_forward(const Target& target, const KronLinear::Args& args) {
  Plan<KronLinear> plan;
  plan.choose_fitted(
      target, [&](const auto& variant) { return fitted(args, variant.config); },
      [&](const auto& variant) { return cycles(target, args, variant); },
      [&](const auto& variant) {
        const KronLinear::Config& tile = variant.config;
        return args.b_columns <= tile.block_in * tile.in_blocks &&
               (tile.bias || !args.bias.data.address) && group_of(args, args.out, tile) > 0;
      });
  if (plan.variant) {
    const Shares shares = share_out(target, args, *plan.variant);
    plan.args.chunk = shares.groups.chunk * shares.group;
    plan.grid = {shares.slabs, shares.groups.count};
  }
  return plan;
}

// In proportion to the time for one token.
double time_per_token(const KronLinearBackward::Args& args,
                      const KronLinearBackward::Config& tile) {
  constexpr double kScalarCost = 2.1, kGroupsCost = 1.1;  // the latter for registers that spill
  const auto group = static_cast<double>(group_of(args, args.grad, tile));
  return tile.rows * tile.rows * tile.block * (tile.vector > 1 ? 1 : kScalarCost) *
         (tile.groups ? kGroupsCost : 1) / group;
}

Plan<KronLinearBackward> plan_backward(const Target& target, const KronLinearBackward::Args& args) {
  constexpr Index kMinSteps = 2;  // with fewer, a program writes more partial sums than it reads
  Plan<KronLinearBackward> plan;
  plan.choose_fitted(
      target,
      [&](const auto& variant) {
        KronLinearBackward::Args own = args;
        own.group = group_of(args, args.grad, variant.config);
        return own;
      },
      [&](const auto& variant) { return time_per_token(args, variant.config); },
      [&](const auto& variant) {
        return group_of(args, args.grad, variant.config) > 0 &&
               std::max(args.b_rows, args.b_columns) <= variant.config.block;
      });
  if (plan.variant) {
    const Index group = plan.args.group;
    const auto split = runtime::split_loop(target, ceil_div(args.tokens, group), 1,
                                           runtime::occupancy(target, *plan.variant), kMinSteps);
    plan.args.chunk = split.chunk * group;
    plan.grid = {1, split.count};
  }
  return plan;
}

}  // namespace

bool fused(const Target& target, const Tensor& out, const Tensor& input, at::TensorList factors,
           const Tensor& bias) {
  if (!may_fit(input, factors)) {
    return false;
  }
  const Tensor rows = as_rows(input), b = with_a_unit_stride(factors[1]);
  auto args = arguments_for<KronLinear::Args>(rows, factors[0], b);
  args.out = as_matrices(out, args.b_rows);
  const Index step = !bias.defined() ? 1 : bias.numel() > 1 ? bias.stride(0) : 0;
  args.bias = {pointer_to(bias), 0, args.b_rows * step, step, pointer_to(bias).span};
  args.launches_dependents = target.may_launch_dependents;
  const Plan<KronLinear> plan = plan_forward(target, args);
  if (plan.variant) {
    runtime::launch(target, plan);
  }
  return plan.variant != nullptr;
}

bool fused_gradients(const Target& target, const Tensor& grad, const Tensor& input,
                     at::TensorList factors, at::TensorList gradients) {
  if (input.element_size() != 2 || !may_fit(input, factors)) {
    return false;
  }
  const Tensor rows = as_rows(input), grad_rows = as_rows(grad), b = with_a_unit_stride(factors[1]);
  auto given = arguments_for<KronLinearBackward::Args>(rows, factors[0], b);
  given.grad = as_matrices(grad_rows, given.b_rows);
  given.a_grad = pointer_to(gradients[0]);
  given.b_grad = pointer_to(gradients[1]);
  Plan<KronLinearBackward> plan = plan_backward(target, given);
  if (!plan.variant) {
    return false;
  }
  auto& args = plan.args;
  const SplitSums a_sums(args.a_grad.span, plan.grid[1] * args.group, grad.scalar_type(),
                         target.device);
  const SplitSums b_sums(args.b_grad.span, plan.grid[1], grad.scalar_type(), target.device);
  args.a_partials = a_sums.partials();
  args.b_partials = b_sums.partials();
  runtime::launch(target, plan);
  const auto in_order = [](const Tensor& factor) {
    return runtime::Dims{result_dim(factor.numel(), 1)};
  };
  finish(target, {args.a_grad, in_order(factors[0]), a_sums}, {args.b_grad, in_order(b), b_sums});
  return true;
}

}  // namespace gems::ops::kron_linear
