#include "kernels/mixer_backward.h"
#include "ops/kron_linear/stacks.h"
#include "ops/split_sums.h"

namespace gems::ops::kron_linear {
namespace {

using kernels::MixerBackward;
using runtime::ceil_div;
using Plan = runtime::Plan<MixerBackward>;

// a fits the mixer.
Plan plan_for(const Target& target, const Problem& problem, const MixerResults& results,
              const runtime::Variant<MixerBackward>& variant) {
  Plan plan{&variant, arguments_for<MixerBackward::Args>(problem)};
  MixerBackward::Args& args = plan.args;
  args.width = problem.factors[1].columns;
  args.grad = problem.y.matrices(args.a_rows, args.width);
  args.out = results.y.matrices(args.a_rows, args.width);
  args.x_grad = results.x_grad.matrices(args.a_columns, args.width);
  args.a_grad = results.a_grad;
  args.group =
      std::min(tokens_in_mixer(problem, variant.config.rows, variant.config.rows), problem.tokens);
  args.tiles = ceil_div(args.tokens, args.group) * ceil_div(args.width, variant.config.block);
  const Index occupancy = runtime::occupancy(target, variant);
  plan.grid = {problem.batches,
               runtime::split_loop(target, args.tiles, problem.batches, occupancy).count};
  return plan;
}

}  // namespace

c10::SmallVector<const runtime::Program*, 8> mixer_variants(const Target& target,
                                                            at::ScalarType dtype) {
  MixerBackward::Args args;
  args.x = args.grad = args.out = args.x_grad = Rows::fresh(1, 0, dtype).matrices(1, 0);
  c10::SmallVector<const runtime::Program*, 8> found;
  runtime::for_each_variant<MixerBackward>(target, args,
                                           [&](const auto& variant) { found.push_back(&variant); });
  return found;
}

bool price_mixer(const Target& target, Candidate& candidate, const Problem& problem,
                 const MixerResults& results, const runtime::Program& program) {
  const auto& variant = variant_of<MixerBackward>(program);
  const MixerBackward::Config& tile = variant.config;
  const Index fitting = tokens_in_mixer(problem, tile.rows, tile.rows);
  if (fitting == 0 || !fits_index32(problem, fitting)) {
    return false;
  }
  const auto [_, args, grid] = plan_for(target, problem, results, variant);
  if (!variant.accepts(args)) {
    return false;
  }
  const double products = 1 + 2 * (results.x_grad.data.span > 0) + (results.y.data.span > 0);
  runtime::Work work =
      streaming(problem, 1, 1, tile.vector,
                products * problem.batches * args.tiles * tile.rows * tile.rows * tile.block);
  work.read_bytes += work.written_bytes;
  work.written_bytes = (results.x_grad.data.span + results.y.data.span) * problem.element_bytes();
  work.l2_bytes += work.written_bytes;
  const Index splits = grid[1] * args.group;
  add_partials(work, results.a_grad.span, splits, problem.dtype());
  candidate.launch(
      variant, runtime::scheduled(target, work, grid[0] * grid[1], ceil_div(args.tiles, grid[1]),
                                  runtime::occupancy(target, variant)));
  price_finish(target, candidate, {{results.a_grad.span, splits}}, problem.dtype());
  return true;
}

void run_mixer(const Target& target, const Problem& problem, const MixerResults& results,
               const runtime::Program& program) {
  Plan plan = plan_for(target, problem, results, variant_of<MixerBackward>(program));
  const SplitSums sums(results.a_grad.span, plan.grid[1] * plan.args.group, problem.dtype(),
                       target.device);
  plan.args.a_partials = sums.partials();
  runtime::launch(target, plan);
  if (sums.needed()) {
    finish(target, {results.a_grad, {result_dim(results.a_grad.span, 1)}, sums});
  }
}

}  // namespace gems::ops::kron_linear
