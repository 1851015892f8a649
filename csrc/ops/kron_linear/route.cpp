#include "ops/kron_linear/route.h"

#include <ATen/TensorUtils.h>

#include <numeric>

namespace gems::ops::kron_linear {
namespace {

using Blocks = c10::SmallVector<Block, 4>;
using Transposes = Route::Transposes;

// What a pass over the tokens may cost, in multiply-adds for each element. The range covers every
// dtype, and the prices choose among the results.
constexpr std::array kPassCosts = {384.0, 96.0, 24.0, 1536.0};
constexpr double kSmallWeight = 1 << 16;  // elements: this may be built however few the tokens are
constexpr double kMostGrowth = 4;         // of a temporary, over the input or the result
constexpr size_t kMostPermuted = 3;       // steps, for every order to be tried

Blocks unmerged(c10::ArrayRef<Sides> factors) {
  Blocks blocks;
  for (size_t i = 0; i < factors.size(); ++i) {
    blocks.push_back({factors[i], i, i + 1});
  }
  return blocks;
}

// The blocks with the least sum of multiply-adds and passes, for each element of a token.
Blocks merged(const Problem& problem, double pass_cost) {
  const double room = std::max(problem.elements(), kSmallWeight);
  const size_t count = problem.factors.size();
  // For the factors from each one on: the least cost, and the block that it starts with.
  c10::SmallVector<std::pair<double, Block>, 8> best(count + 1);
  for (size_t first = count; first-- > 0;) {
    Sides sides;
    for (size_t end = first + 1; end <= count; ++end) {
      sides = kron_of(sides, problem.factors[end - 1]);
      const double size = 1.0 * sides.rows * sides.columns;
      const double cost = std::sqrt(size) + pass_cost + best[end].first;
      const bool fits = size * (sides.is_batched ? problem.batches : 1) <= room;
      if (end == first + 1 || (fits && cost < best[first].first)) {
        best[first] = {cost, {sides, first, end}};
      }
    }
  }
  Blocks blocks;
  for (size_t first = 0; first < count; first = blocks.back().end) {
    blocks.push_back(best[first].second);
  }
  return blocks;
}

// What each step applies. With `pair`, the last two blocks are one.
c10::SmallVector<Sides, 4> sides_of(const Blocks& blocks, bool pair) {
  c10::SmallVector<Sides, 4> sides(blocks.begin(), blocks.end() - pair);
  if (pair) {
    sides.back() = kron_of(sides.back(), blocks.back());
  }
  return sides;
}

Route straight(Index batches, Index tokens, const Blocks& blocks, c10::ArrayRef<size_t> order) {
  const bool pair = order.size() < blocks.size();
  const auto sides = sides_of(blocks, pair);
  c10::DimVector sizes;
  std::ranges::transform(sides, std::back_inserter(sizes), &Sides::columns);
  Route route{blocks};
  for (const size_t k : order) {
    const Index outer = std::reduce(sizes.begin(), &sizes[k], batches * tokens, std::multiplies());
    const Index inner = std::reduce(&sizes[k] + 1, sizes.end(), Index{1}, std::multiplies());
    const Index count = sides[k].is_batched ? batches : 1;
    const bool is_pair = pair && k + 1 == sides.size();
    // With nothing inside its dimension, the tokens are one tall matrix for each of the factor's.
    route.steps.push_back(inner == 1 ? Step{sides[k], k, is_pair, count, outer / count, true, true}
                                     : Step{sides[k], k, false, outer, inner, false, false});
    sizes[k] = sides[k].rows;
  }
  return route;
}

// From the last block to the first, the tokens end up innermost. The other way they must start so.
Route rotating(Index batches, Index tokens, const Blocks& blocks, bool from_last) {
  Route route{blocks};
  Index elements = tokens;
  for (const Block& block : blocks) {
    elements *= block.columns;
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    const size_t k = from_last ? blocks.size() - 1 - i : i;
    const Index inner = elements / blocks[k].columns;
    route.steps.push_back({blocks[k], k, false, batches, inner, from_last, !from_last});
    elements = inner * blocks[k].rows;
  }
  if (tokens > 1) {
    route.transposes = from_last ? Transposes::kResult : Transposes::kInput;
  }
  return route;
}

// Whether its temporaries stay near the size of the input or the result.
bool is_bounded(const Route& route) {
  const double ends = std::max(route.steps.front().read(), route.steps.back().written());
  return std::ranges::all_of(
      route.steps, [&](const Step& step) { return step.written() <= kMostGrowth * ends; });
}

std::optional<std::array<Index, 3>> bias_strides(const Problem& problem, const Route& route) {
  const Step& last = route.steps.back();
  if (!problem.bias.data.address || route.transposes == Transposes::kResult) {
    return std::nullopt;
  }
  const auto strides =
      at::detail::computeStride({problem.all_tokens(), problem.weight().rows},
                                {problem.bias.stride, problem.bias.step}, last.result_sizes());
  return strides ? std::optional(std::array{(*strides)[0], (*strides)[1], (*strides)[2]})
                 : std::nullopt;
}

void for_each_order(const Problem& problem, const Blocks& blocks,
                    c10::function_ref<void(Route&&)> visit) {
  // The pair of a layer of two factors would be that same layer.
  const bool may_pair = blocks.size() > 1 && problem.factors.size() > 2;
  for (int pair = may_pair; pair >= 0; --pair) {
    const auto first = cheapest_order(sides_of(blocks, pair));
    auto order = first;
    do {
      visit(straight(problem.batches, problem.tokens, blocks, order));
      std::ranges::next_permutation(order);
    } while (order.size() <= kMostPermuted && order != first);
  }
  if (blocks.size() > 1) {
    for (const bool from_last : {true, false}) {
      visit(rotating(problem.batches, problem.tokens, blocks, from_last));
    }
  }
}

}  // namespace

std::string Route::label() const {
  std::string text = steps[0].reads_by_columns == steps[0].writes_by_columns
                         ? "a chain of factors"
                         : "a rotation of factors";
  for (const Step& step : steps) {
    for (size_t k = step.block; k <= step.block + step.is_pair; ++k) {
      text += c10::str(k == step.block ? " " : "&", blocks[k].first);
      text += blocks[k].end > blocks[k].first + 1 ? c10::str("-", blocks[k].end - 1) : "";
    }
  }
  return text;
}

Problem mixer_problem(const Step& step, const Factor& factor, Index batches, runtime::Pointer x,
                      runtime::Pointer y) {
  const Index own = step.is_batched ? batches : 1;
  return {own,
          step.count / own,
          {factor, {{step.inner, step.inner}, {}}},
          {x, step.columns * step.inner},
          {y, step.rows * step.inner}};
}

void for_each_route(const Problem& problem, c10::function_ref<void(Route&)> visit) {
  c10::SmallVector<Blocks, kPassCosts.size() + 1> tried;
  const auto try_blocks = [&](const Blocks& blocks) {
    const auto is_same = [&](const Blocks& other) {
      return std::ranges::equal(blocks, other, {}, &Block::end, &Block::end);
    };
    if (std::ranges::any_of(tried, is_same)) {
      return;
    }
    tried.push_back(blocks);
    for_each_order(problem, blocks, [&](Route&& route) {
      route.bias_strides = bias_strides(problem, route);
      if (is_bounded(route) && (route.bias_strides || !problem.is_in_place() ||
                                !problem.y.is_dense(problem.weight().rows))) {
        visit(route);
      }
    });
  };
  for (const double pass_cost : kPassCosts) {
    try_blocks(merged(problem, pass_cost));
  }
  try_blocks(unmerged(c10::SmallVector<Sides, 4>(problem.factors.begin(), problem.factors.end())));
}

Route plain_route(Index batches, Index tokens, c10::ArrayRef<Sides> factors) {
  const Blocks blocks = unmerged(factors);
  const Route route = straight(batches, tokens, blocks, cheapest_order(factors));
  const auto is_narrow = [](const Step& step) {
    return step.is_mixing() && std::min(step.rows, step.columns) > step.inner;
  };
  if (std::ranges::any_of(route.steps, is_narrow)) {
    for (const bool from_last : {true, false}) {
      if (Route other = rotating(batches, tokens, blocks, from_last); is_bounded(other)) {
        return other;
      }
    }
  }
  return route;
}

c10::SmallVector<size_t, 4> cheapest_order(c10::ArrayRef<Sides> factors) {
  const auto growth = [&](size_t k) {
    return 1.0 / std::max<Index>(factors[k].columns, 1) - 1.0 / std::max<Index>(factors[k].rows, 1);
  };
  c10::SmallVector<size_t, 4> order(factors.size());
  std::iota(order.begin(), order.end(), 0);
  // On a tie factor 0 goes last, because only its product can add a bias that the tokens share.
  std::ranges::sort(
      order, [&](size_t x, size_t y) { return std::pair(growth(x), y) < std::pair(growth(y), x); });
  return order;
}

c10::SmallVector<Needs, 4> needs_of(const Route& route, const dispatch::Wanted& wanted) {
  c10::SmallVector<Needs, 4> needs;
  bool flows = wanted[0];
  for (const Step& step : route.steps) {
    const bool own = is_wanted(wanted, route.blocks[step.block].first,
                               route.blocks[step.block + step.is_pair].end);
    for (Needs& earlier : needs) {
      earlier.result |= own;
    }
    needs.push_back({false, own, flows});
    flows |= own;
  }
  return needs;
}

}  // namespace gems::ops::kron_linear
