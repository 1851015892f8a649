#include "kernels/kron_linear_backward.h"
#include "ops/kron_linear/stacks.h"
#include "ops/split_sums.h"

namespace gems::ops::kron_linear {
namespace {

using kernels::KronLinearBackward;
using runtime::ceil_div;
using Variant = runtime::Variant<KronLinearBackward>;

KronLinearBackward::Args arguments(const Problem& problem, const FactorGradients& results) {
  auto args = resident_arguments<KronLinearBackward::Args>(problem);
  args.grad = problem.y.matrices(args.a_rows, args.b_rows);
  args.a_grad = results.a;
  args.b_grad = results.b;
  args.x_grad = results.x.matrices(args.a_columns, args.b_columns);
  return args;
}

// A program for each of b's blocks in each batch, and each split of the groups of tokens.
struct Shares {
  Index group, down, across;
  runtime::Split groups{};

  Index blocks() const { return down * across; }
  Index a_splits() const { return groups.count * blocks() * group; }
};

Shares share_out(const Target& target, const Problem& problem, const Variant& variant) {
  constexpr Index kMinSteps = 2;  // with fewer, a program writes more partial sums than it reads
  const Factor& b = problem.factors[1];
  Shares shares{group_of(problem, variant.config), ceil_div(b.rows, variant.config.block_out),
                ceil_div(b.columns, variant.config.block_in)};
  shares.groups = runtime::split_loop(target, ceil_div(problem.tokens, shares.group),
                                      problem.batches * shares.blocks(),
                                      runtime::occupancy(target, variant), kMinSteps);
  return shares;
}

void run(const Target& target, const Problem& problem, const FactorGradients& results,
         const runtime::Program& program) {
  const Variant& variant = variant_of<KronLinearBackward>(program);
  const Shares shares = share_out(target, problem, variant);
  runtime::Plan<KronLinearBackward> plan{&variant,
                                         arguments(problem, results),
                                         {problem.batches * shares.blocks(), shares.groups.count}};
  const SplitSums a_sums(results.a.span, shares.a_splits(), problem.dtype(), target.device);
  const SplitSums b_sums(results.b.span, shares.groups.count, problem.dtype(), target.device);
  plan.args.group = shares.group;
  plan.args.chunk = shares.groups.chunk * shares.group;
  plan.args.a_partials = a_sums.partials();
  plan.args.b_partials = b_sums.partials();
  runtime::launch(target, plan);
  const auto in_order = [](runtime::Pointer result) {
    return runtime::Dims{result_dim(std::max<Index>(result.span, 1), 1)};
  };
  finish(target, {results.a, in_order(results.a), a_sums},
         {results.b, in_order(results.b), b_sums});
}

}  // namespace

void offer_gradients(const Target& target, const Candidate& start, const Problem& problem,
                     const FactorGradients& results, OfferGradients offer) {
  KronLinearBackward::Args args = arguments(problem, results);
  if (1.0 * problem.batches * args.b_rows * args.b_columns >= runtime::kIndex32Limit) {
    return;
  }
  for (const Variant& variant : KronLinearBackward::variants) {
    const KronLinearBackward::Config& tile = variant.config;
    args.group = group_of(problem, tile);
    if (tile.input != (results.x.data.span > 0) ||
        (tile.input &&
         !(args.b_rows <= tile.block_out && fits_index32(problem.adjoint(), args.group)))) {
      continue;
    }
    if (args.group == 0 || !runtime::runs_on(target, variant) || !variant.accepts(args)) {
      continue;
    }
    const Shares shares = share_out(target, problem, variant);
    if (shares.blocks() > 1 && !tile.blocked) {
      continue;
    }
    const auto [steps, splits] = shares.groups;
    const Index programs = problem.batches * shares.blocks() * splits;
    const double each =
        tile.out_rows * tile.block_in * (2 * tile.block_out + (2 + tile.input) * tile.in_rows);
    runtime::Work work = streaming(problem, shares.down + tile.input, shares.across, tile.vector,
                                   each * programs * steps);
    work.read_bytes +=
        std::exchange(work.written_bytes, results.x.data.span * problem.element_bytes());
    add_partials(work, results.a.span, shares.a_splits(), problem.dtype());
    add_partials(work, results.b.span, splits, problem.dtype());
    Candidate candidate = start;
    candidate.launch(variant, runtime::scheduled(target, work, programs, steps,
                                                 runtime::occupancy(target, variant)));
    price_finish(target, candidate, {{results.a.span, shares.a_splits()}, {results.b.span, splits}},
                 problem.dtype());
    offer(candidate, {run, &variant, tile.input != 0});
  }
}

}  // namespace gems::ops::kron_linear
