#include "ops/matmul/tiling.h"

#include "runtime/footprint.h"

namespace gems::ops::matmul {
namespace {

using runtime::ceil_div;
using runtime::Footprint;
using runtime::Work;

// One side of a tile.
struct Side {
  Index length;
  Index whole;  // the matrix's
  Index stride;

  // The mean length that lies within the matrix.
  double inside() const { return static_cast<double>(whole) / ceil_div(whole, length); }
};

// Adds `times` accesses of a tile, which are spread over so many `matrices`.
void add_accesses(Work& work, double times, Tiling::Access access, Side rows, Side columns,
                  Index matrices, Index element_bytes) {
  const auto [along, across] = access.down ? std::pair(rows, columns) : std::pair(columns, rows);
  const double length = along.inside(), lines = across.inside();
  const auto footprint = [&](double some_length, double some_lines) {
    return Footprint(element_bytes).by(some_length, along.stride).by(some_lines, across.stride);
  };
  const double bytes = times * footprint(length, lines).bytes();
  work.l2_bytes += bytes;
  work.cut_bytes += bytes * runtime::cuts(std::max(along.stride, across.stride) * element_bytes);
  if (access.vector == 0) {  // TMA is slower on what lies past the matrix's edges
    work.requests += times * (along.length * across.length - length * lines) * element_bytes /
                     runtime::kLineBytes;
  } else {
    const double lanes = runtime::kWarpSize * access.vector;
    const double run = std::min<double>(along.length, lanes);
    const double warp_length = std::min(run, length), warp_lines = std::min(lanes / run, lines);
    const double warps = times * (length / warp_length) * (lines / warp_lines);
    const Footprint warp = footprint(warp_length, warp_lines);
    work.requests += warps * warp.lines();
    // A vector load bypasses L1, so the warps that read one sector take turns at it in L2. That
    // counts for a small matrix that every tile needs, and for each line of an expanded one.
    if (access.vector > 1) {
      const bool is_expanded = across.stride == 0 && across.whole > 1;
      const double distinct = matrices * footprint(along.whole, across.whole).bytes();
      work.collisions += warps * warp.bytes() / distinct +
                         is_expanded * times * lines * length / lanes / runtime::kWarpSize;
    }
  }
}

}  // namespace

Index Tiling::tiles(const Product& product) const {
  const Index down = ceil_div(product.rows, m);
  return product.batches *
         (is_triangle ? down * (down + 1) / 2 : down * ceil_div(product.columns, n));
}

bool Tiling::suits_descriptors(const Product& product) const {
  return a.down == product.a.column_major() && b.down == product.b.column_major() &&
         !product.out.column_major() && tiles(product) < runtime::kIndex32Limit;
}

runtime::Dims Tiling::order(const Product& product) const {
  // Tiles that run together share operands in L2 if they go down a band before they move right.
  constexpr Index kTallestBand = 4;
  const Index down = ceil_div(product.rows, m);
  Index band = kTallestBand;
  while (down % band != 0) {
    --band;
  }
  runtime::Dims dims;
  dims[0] = {band, {0, 1, 0}};
  dims[1] = {ceil_div(product.columns, n), {0, 0, 1}};
  dims[2] = {down / band, {0, band, 0}};
  dims[3] = {product.batches, {1, 0, 0}};
  return dims;
}

Work Tiling::totals(const Product& product) const {
  const auto count = static_cast<double>(tiles(product));
  const double loads = count * steps(product);
  const Index bytes = product.element_bytes();
  const auto matrices = [&](const Batch& x) { return x.batch_stride == 0 ? 1 : product.batches; };
  Work work{.operations = loads * (m * n * k) * math};
  add_accesses(work, loads, a, {m, product.rows, product.a.row_stride},
               {k, product.size_k, product.a.column_stride}, matrices(product.a), bytes);
  add_accesses(work, loads / strip, b, {k, product.size_k, product.b.row_stride},
               {n, product.columns, product.b.column_stride}, matrices(product.b), bytes);
  const double stored = is_triangle ? 2 * count : count;
  const Index out_bytes = c10::elementSize(product.out.data.dtype);
  const auto add_tiles = [&](const Batch& tensor, Access access) {
    add_accesses(work, stored, access, {m, product.rows, tensor.row_stride},
                 {n, product.columns, tensor.column_stride}, matrices(tensor), out_bytes);
  };
  add_tiles(product.out, out);
  if (product.out.row_stride * out_bytes % runtime::kSectorBytes != 0 && product.columns > 1) {
    work.atomics = stored * m;  // two tiles share a sector in each row, which L2 has to merge
  }
  if (product.bias.row_stride != 0) {
    add_tiles(product.bias, {std::min<Index>(out.vector, 1), out.down});
  }
  return work;
}

}  // namespace gems::ops::matmul
