#include "kernels/kron_linear.h"
#include "ops/kron_linear/stacks.h"

namespace gems::ops::kron_linear {
namespace {

using kernels::KronLinear;
using runtime::ceil_div;
using Config = KronLinear::Config;
using Variant = runtime::Variant<KronLinear>;

// 0 if the variant cannot take the tokens.
Index group_for(const Problem& problem, const Config& tile) {
  Index group = group_of(problem, tile);
  if (problem.is_in_place()) {  // no token can be taken twice
    return tile.bf16x6 ? 0 : std::min<Index>(group, 1);
  }
  // TMA counts groups across the batches.
  while (tile.tma && problem.batches > 1 && group > 1 && problem.tokens % group != 0) {
    --group;
  }
  return group;
}

// Matrices of `group` tokens, of `rows` rows each. It has no data unless the tokens lie end to end.
runtime::Descriptor in_groups(const Batch& all, Index tokens, Index group, Index rows,
                              Index columns) {
  if (group > 1 && all.batch_stride != rows * all.row_stride) {
    return {};
  }
  return {all.data,
          {tokens / group, group * rows, columns},
          {group * all.batch_stride, all.row_stride, all.column_stride}};
}

// Those that are the same for every variant.
KronLinear::Args arguments(const Problem& problem) {
  auto args = resident_arguments<KronLinear::Args>(problem);
  args.out = problem.y.matrices(args.a_rows, args.b_rows);
  args.bias = problem.bias.matrices(args.a_rows, args.b_rows);
  args.alpha = problem.alpha;
  args.beta = problem.beta;
  return args;
}

KronLinear::Args fitted(KronLinear::Args args, const Problem& problem, const Config& tile) {
  args.group = group_for(problem, tile);
  const auto describe = [&](runtime::Descriptor& x, runtime::Descriptor& out, Index group) {
    x = in_groups(args.x, problem.all_tokens(), group, args.a_columns, args.b_columns);
    out = in_groups(args.out, problem.all_tokens(), group, args.a_rows, args.b_rows);
  };
  if (tile.tma) {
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

Shares share_out(const Target& target, const Problem& problem, const Variant& variant) {
  const Config& tile = variant.config;
  const Index group = group_for(problem, tile);
  const Index slabs = ceil_div(problem.factors[1].rows, tile.block_out * tile.out_blocks);
  return {group, slabs,
          runtime::split_loop(target, ceil_div(problem.tokens, group), problem.batches * slabs,
                              runtime::occupancy(target, variant))};
}

bool takes(const Target& target, const Variant& variant, const Problem& problem,
           const KronLinear::Args& args) {
  const Config& tile = variant.config;
  return args.b_columns <= tile.block_in * tile.in_blocks && (tile.bias || problem.is_plain()) &&
         runtime::runs_on(target, variant) && group_for(problem, tile) > 0 &&
         problem.batches * args.b_rows < runtime::kIndex32Limit &&
         variant.accepts(fitted(args, problem, tile));
}

// Whether a tile of the same sides, without the branch for a bias, takes the call. Where the two
// are level alone, as a sweep times them, that one is still faster within a backward pass.
bool has_a_leaner_twin(const Target& target, const Config& tile, const Problem& problem,
                       const KronLinear::Args& args) {
  const auto sides = [](const Config& x) {
    return std::array{x.out_rows, x.in_rows, x.block_in * x.in_blocks, x.block_out * x.out_blocks};
  };
  return tile.bias && std::ranges::any_of(KronLinear::variants, [&](const Variant& other) {
           return !other.config.bias && sides(other.config) == sides(tile) &&
                  takes(target, other, problem, args);
         });
}

void run(const Target& target, const Problem& problem, const runtime::Program& program) {
  const Variant& variant = variant_of<KronLinear>(program);
  const auto [group, slabs, split] = share_out(target, problem, variant);
  runtime::Plan<KronLinear> plan{&variant,
                                 fitted(arguments(problem), problem, variant.config),
                                 {problem.batches * slabs, split.count}};
  plan.args.chunk = split.chunk * group;
  plan.args.launches_dependents = target.may_launch_dependents;
  runtime::launch(target, plan);
}

}  // namespace

void offer_resident(const Target& target, const Candidate& start, const Problem& problem,
                    OfferFused offer) {
  const KronLinear::Args args = arguments(problem);
  for (const Variant& variant : KronLinear::variants) {
    const Config& tile = variant.config;
    if (!takes(target, variant, problem, args) ||
        (has_a_leaner_twin(target, tile, problem, args) && &variant != runtime::forced_program())) {
      continue;
    }
    const auto [group, slabs, split] = share_out(target, problem, variant);
    // With TMA the tokens that fill no group go one at a time.
    const Index steps = split.chunk + (tile.tma ? problem.tokens % group : 0);
    const Index programs = problem.batches * slabs * split.count;
    const double each = tile.out_rows * tile.block_in * tile.in_blocks *
                        (tile.in_rows + tile.block_out * tile.out_blocks);
    const runtime::Work totals =
        streaming(problem, slabs, 1, tile.vector, each * programs * split.chunk);
    const Index occupancy = runtime::occupancy(target, variant);
    offer(Candidate(start).launch(variant,
                                  runtime::scheduled(target, totals, programs, steps, occupancy)),
          {run, &variant});
  }
}

}  // namespace gems::ops::kron_linear
