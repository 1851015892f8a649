// An fp32 product from planes, in as many panels as it takes to bound their scratch.
#include <numeric>

#include "dispatch/tensors.h"
#include "kernels/matmul_planes.h"
#include "ops/matmul/planes.h"
#include "ops/matmul/tail.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulPlanes;
using runtime::ceil_div;

using Sides = Product::Sides;
enum Side { kBatches, kRows, kColumns, kK };

// A Gram matrix's operands share theirs.
struct Operands {
  Planes a, b;
  bool is_shared;

  Operands(const Product& p, Index count)
      : a(p.a, p.batches, p.rows, p.size_k, count),
        b(p.b.transposed(), p.batches, p.columns, p.size_k, count),
        is_shared(p.is_gram) {}

  Index bytes() const { return a.bytes() + (is_shared ? 0 : b.bytes()); }

  void place_at(uint64_t address) {
    a.place_at(address);
    b.place_at(address + (is_shared ? 0 : a.bytes()));
  }
};

// The sides of a panel. The batches are cut first, and then always the longest side. Cutting K
// takes another pass over the result, and cutting the others another split of one operand.
std::optional<Sides> panel_of(const Target& target, const Product& product, Index planes) {
  constexpr Index kUnit = 128;  // of a side that is cut: whole tiles, and aligned
  const Sides whole = product.sides();
  Sides sides = whole, counts = {1, 1, 1, 1};
  while (Operands(product.part({}, sides), planes).bytes() > most_scratch_bytes(target)) {
    const auto longest = std::max_element(sides.begin() + kRows, sides.end()) - sides.begin();
    const auto side = sides[kBatches] > 1 ? kBatches : product.is_gram ? kK : Side(longest);
    const Index unit = side == kBatches ? 1 : kUnit;
    if (sides[side] <= unit) {
      return std::nullopt;
    }
    counts[side] += 1 + counts[side] / 8;
    sides[side] = runtime::round_up(ceil_div(whole[side], counts[side]), unit);
  }
  return sides;
}

Index count_of(const Product& product, const Sides& panel) {
  const Sides whole = product.sides();
  return std::inner_product(whole.begin(), whole.end(), panel.begin(), Index{1}, std::multiplies(),
                            ceil_div);
}

// Along K first. Each but the first of those adds to the result.
Product nth_panel(const Product& product, Sides sides, Index number) {
  const Sides whole = product.sides();
  Sides first;
  for (const Side side : {kK, kColumns, kRows, kBatches}) {
    const Index count = ceil_div(whole[side], sides[side]);
    first[side] = number % count * sides[side];
    sides[side] = std::min(sides[side], whole[side] - first[side]);
    number /= count;
  }
  Product panel = product.part(first, sides);
  if (first[kK] > 0) {
    panel.bias = panel.out;
    panel.beta = {1};
  }
  return panel;
}

MatmulPlanes::Args describe(const Product& panel, const Operands& operands) {
  auto args = arguments_for<MatmulPlanes::Args>(panel);
  args.a_planes = operands.a.tiles();
  args.b_planes = operands.b.tiles();
  args.a_extents = operands.a.extents();
  args.b_extents = operands.b.extents();
  return args;
}

Tiling tiling_of(const MatmulPlanes::Config& config) {
  return {.m = config.block_m,
          .n = config.block_n,
          .k = config.block_k,
          .b = {0, true},
          .out = {1},
          .math = (config.planes == 2 ? 3 : 6) * Tiling::kTensorCores,
          .is_triangle = config.gram != 0};
}

// With K-major, aligned operands in the place of their planes, for counting Work.
Product as_planes(Product panel) {
  const Index pitch = runtime::round_up(panel.size_k, runtime::kLineBytes);
  const auto stride = [&](const Batch& x, Index rows) { return x.batch_stride ? rows * pitch : 0; };
  panel.a = {panel.a.data, stride(panel.a, panel.rows), pitch, 1};
  panel.b = {panel.b.data, stride(panel.b, panel.columns), 1, pitch};
  return panel;
}

void run(const Target& target, const Product& product, const Tactic& tactic) {
  const auto* variant = tactic.variant<MatmulPlanes>();
  const Index planes = variant->config.planes;
  const Tiling tiling = tiling_of(variant->config);
  const Sides sides = panel_of(target, product, planes).value();
  const Index bytes = Operands(product.part({}, sides), planes).bytes();
  const at::Tensor scratch = dispatch::allocate({bytes}, at::kByte, target.device);
  for (Index number = 0; number < count_of(product, sides); ++number) {
    const Product panel = nth_panel(product, sides, number);
    Operands operands(panel, planes);
    operands.place_at(runtime::pointer_to(scratch).address);
    operands.a.split(target);
    if (!operands.is_shared) {
      operands.b.split(target);
    }
    Tail(target, panel, tiling, tactic).launch<MatmulPlanes>({variant, describe(panel, operands)});
  }
}

void offer_with(const Offers& offers, Index planes) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const std::optional<Sides> sides = panel_of(target, product, planes);
  if (!sides) {
    return;
  }
  const Index panels = count_of(product, *sides);
  const Product panel = nth_panel(product, *sides, 0),
                last = nth_panel(product, *sides, panels - 1);
  const Operands operands(panel, planes);
  std::optional<runtime::Candidate> start;  // priced once a variant takes the operands
  const auto last_args = describe(last, Operands(last, planes));
  runtime::for_each_variant<MatmulPlanes>(
      target, describe(panel, operands), [&](const auto& variant) {
        const Tiling tiling = tiling_of(variant.config);
        const Index tiles = tiling.tiles(panel), steps = tiling.steps(panel);
        if (tiling.is_triangle != product.is_gram || !variant.accepts(last_args) ||
            tiles >= runtime::kIndex32Limit) {
          return;
        }
        if (!start) {
          start = offers.start();
          operands.a.price(target, start->with_scratch(operands.bytes()), panels);
          if (!operands.is_shared) {
            operands.b.price(target, *start, panels);
          }
        }
        Work totals = tiling.totals(as_planes(panel));
        totals.l2_bytes *= planes / 2.0;  // they are 16-bit
        if (panels == 1) {
          return offer_tails(offers, *start, {run, &variant}, tiling, totals);
        }
        Work work =
            runtime::scheduled(target, totals, tiles, steps, runtime::occupancy(target, variant));
        Traffic(panel).complete(target, work);
        offers.offer(runtime::Candidate(*start).launch(variant, runtime::repeated(work, panels)),
                     {run, &variant, {steps, 1}});
      });
}

}  // namespace

void offer_planes(const Offers& offers) {
  offer_with(offers, 3);
  if (offers.arithmetic == Arithmetic::kFast) {
    offer_with(offers, 2);
  }
}

}  // namespace gems::ops::matmul
