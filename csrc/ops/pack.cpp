#include "ops/pack.h"

#include <c10/util/FunctionRef.h>

#include "kernels/pack.h"
#include "ops/aten_work.h"
#include "runtime/footprint.h"

namespace gems::ops {
namespace {

using kernels::Pack;
using runtime::ceil_div;
using runtime::Dim;
using runtime::Dims;
using runtime::Footprint;
using runtime::Index;
using runtime::kWarpSize;
using runtime::Plan;
using runtime::Target;
using runtime::Work;

enum Role { kOut, kSource, kPlace };  // in the order of a Dim's strides
using Axes = c10::SmallVector<Dim, 8>;
constexpr size_t kMaxRank = std::tuple_size_v<Dims>;

struct Copy {
  std::array<runtime::Pointer, 2> tensors;
  Axes axes;         // innermost first in `out`, merged where they can be, and none of size 1
  Index length = 1;  // the source's, along the axis with a stride of places. The rest is padding.

  Index element_bytes() const { return c10::elementSize(tensors[kOut].dtype); }

  Footprint whole(Role role) const {
    Footprint footprint(element_bytes());
    for (const Dim& axis : axes) {
      footprint.by(axis.size, axis.strides[role]);
    }
    return footprint;
  }

  Work traffic() const {
    return {.read_bytes = whole(kSource).bytes(), .written_bytes = whole(kOut).bytes()};
  }
};

// An element of 16 bytes is two of 8.
Copy describe(const View& out, const View& source) {
  const Index bytes = c10::elementSize(out.data.dtype), words = ceil_div(bytes, sizeof(int64_t));
  const auto as_bits = [&](runtime::Pointer data) {
    return runtime::Pointer{data.address, data.span * words, bits_of(bytes / words)};
  };
  Axes sorted{{words, {1, 1}}};
  Copy copy{{as_bits(out.data), as_bits(source.data)}, {}};
  for (int64_t d = 0; d < out.dim(); ++d) {
    const bool is_padded = out.sizes[d] > source.sizes[d];
    copy.length = is_padded ? source.sizes[d] : copy.length;
    sorted.push_back(
        {out.sizes[d], {out.strides[d] * words, source.strides[d] * words, is_padded}});
  }
  std::ranges::sort(sorted, {}, [](const Dim& axis) { return axis.strides[kOut]; });
  for (const Dim& axis : sorted) {
    if (axis.size > 1 && !copy.axes.empty() && runtime::continues(copy.axes.back(), axis)) {
      copy.axes.back() = {copy.axes.back().size * axis.size, copy.axes.back().strides};
    } else if (axis.size > 1) {
      copy.axes.push_back(axis);
    }
  }
  return copy;
}

// Halves the copy until 32-bit offsets and two Dims describe each piece.
void for_each_piece(const Copy& copy, c10::function_ref<void(const Copy&)> visit) {
  if (copy.axes.size() <= 2 * kMaxRank &&
      std::max(copy.tensors[kOut].span, copy.tensors[kSource].span) < runtime::kIndex32Limit) {
    return visit(copy);
  }
  const auto reach = [](const Dim& axis) {
    return (axis.size - 1) * std::ranges::max(axis.strides);
  };
  const auto longest = std::ranges::max_element(copy.axes, {}, reach) - copy.axes.begin();
  const Dim axis = copy.axes[longest];
  const Index half = axis.size / 2;
  for (const auto& [first, size] : {std::pair(Index{0}, half), std::pair(half, axis.size - half)}) {
    Copy piece = copy;
    piece.axes[longest] = {size, axis.strides};
    if (size == 1) {
      piece.axes.erase(piece.axes.begin() + longest);
    }
    piece.length -= first * axis.strides[kPlace];
    for (const Role role : {kOut, kSource}) {
      const Index end = role == kSource && axis.strides[kPlace] ? copy.length : axis.size;
      piece.tensors[role] = piece.tensors[role].advanced(first * axis.strides[role]);
      piece.tensors[role].span -= std::max<Index>(end - first - size, 0) * axis.strides[role];
    }
    for_each_piece(piece, visit);
  }
}

// The columns take the axes that are innermost in `out`, and the rows those that are in the source,
// until each side fills a tile. So a tile is whole sectors of both.
Pack::Args as_a_matrix(const Copy& copy) {
  constexpr Index kSide = 64;
  Pack::Args args{copy.tensors[kOut], copy.tensors[kSource], 1, 1};
  args.length = copy.length;
  size_t row_rank = 0, column_rank = 0;
  for (Axes left = copy.axes; !left.empty();) {
    const bool to_columns = row_rank == kMaxRank || column_rank == kMaxRank ? row_rank == kMaxRank
                            : std::min(args.rows, args.columns) < kSide ? args.columns <= args.rows
                                                                        : column_rank <= row_rank;
    auto* next = left.begin();
    if (!to_columns) {
      next = std::ranges::min_element(left, {}, [](const Dim& x) { return x.strides[kSource]; });
    }
    (to_columns ? args.column_dims[column_rank++] : args.row_dims[row_rank++]) = *next;
    (to_columns ? args.columns : args.rows) *= next->size;
    left.erase(next);
  }
  return args;
}

Index programs(const Pack::Args& args, const Pack::Config& tile) {
  return ceil_div(args.rows, tile.block_rows) * ceil_div(args.columns, tile.block_columns);
}

// The cache lines that a launch's warps touch, with one more for each access, masked or not.
double requests(const Pack::Args& args, const Pack::Config& tile, Index element_bytes) {
  const double lanes = kWarpSize * tile.vector;
  const auto lines = [&](const Dims& along, Role role) {
    return 1 + Footprint(element_bytes, along, role, lanes).lines();
  };
  const double reads = lines(tile.transposes ? args.row_dims : args.column_dims, kSource);
  return programs(args, tile) * (tile.block_rows * tile.block_columns / lanes) *
         (reads + lines(args.column_dims, kOut) + tile.transposes);
}

// The variant follows from the strides alone, so that a packing is one candidate.
Plan<Pack> plan_for(const Target& target, const Copy& copy) {
  Plan<Pack> plan{nullptr, as_a_matrix(copy)};
  double fewest = std::numeric_limits<double>::infinity();
  runtime::for_each_variant<Pack>(target, plan.args, [&](const auto& variant) {
    const double own = &variant == runtime::forced_program()
                           ? 0
                           : requests(plan.args, variant.config, copy.element_bytes());
    if (own < fewest) {
      fewest = own;
      plan.variant = &variant;
    }
  });
  plan.grid[0] = programs(plan.args, plan.variant->config);
  return plan;
}

}  // namespace

void pack(const Target& target, const View& out, const View& source) {
  for_each_piece(describe(out, source),
                 [&](const Copy& piece) { runtime::launch(target, plan_for(target, piece)); });
}

void price_pack(const Target& target, runtime::Candidate& candidate, const View& out,
                const View& source) {
  for_each_piece(describe(out, source), [&](const Copy& piece) {
    const auto [variant, args, grid] = plan_for(target, piece);
    const Pack::Config& tile = variant->config;
    const auto tile_bytes = [&](Role role) {
      return Footprint(piece.element_bytes(), args.row_dims, role, tile.block_rows)
          .by(args.column_dims, role, tile.block_columns)
          .bytes();
    };
    Work work = piece.traffic();
    work.operations = runtime::locating(args.rows * args.columns / tile.vector, piece.axes.size());
    work.l2_bytes = grid[0] * (tile_bytes(kOut) + tile_bytes(kSource));
    work.cut_bytes =
        work.written_bytes * runtime::cuts(args.column_dims[0].size * piece.element_bytes());
    work.requests = requests(args, tile, piece.element_bytes());
    candidate.launch(*variant, runtime::scheduled(target, work, grid[0], 1,
                                                  runtime::occupancy(target, *variant)));
  });
}

void price_atens_copy(const Target& target, runtime::Candidate& candidate, const View& out,
                      const View& source) {
  const Copy copy = describe(out, source);
  Dims inner;
  std::copy_n(copy.axes.begin(), std::min(copy.axes.size(), kMaxRank), inner.begin());
  const Footprint warp(copy.element_bytes(), inner, kSource, kWarpSize);
  const Index count = copy.tensors[kOut].span;
  Work work = copy.traffic();
  work.l2_bytes = warp.bytes() * count / kWarpSize;
  work.missed_bytes =
      runtime::missed_bytes(target, work.l2_bytes, work.read_bytes, work.read_bytes);
  work.requests = warp.lines() * count / kWarpSize;
  candidate.launch("aten_copy_" + kind_of(out.data.dtype),
                   aten_elementwise(target, work, count, copy.axes.size()));
}

c10::ScalarType bits_of(Index bytes) {
  switch (bytes) {
    case 1:
      return at::kByte;
    case 2:
      return at::kShort;
    case 4:
      return at::kInt;
    case 8:
      return at::kLong;
    default:
      return at::kComplexDouble;
  }
}

}  // namespace gems::ops
