#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using runtime::ceil_div;
using runtime::padding;
using Access = Tiling::Access;
using Math = Tiling::Math;

// All in cycles of one multiprocessor, fitted to sweeps on an H200 (benchmarks/sweep.py --drawn).

bool moves_lines(Access access) {
  return access == Access::kCopyEngine || access == Access::kVectors;
}

// `run` is the tile's length along the operand's contiguous dimension.
double per_loaded_element(Access access, const Batch& operand, Index run, Index element_bytes) {
  constexpr double kCopyEngineByte = 0.0088, kVectorByte = 0.015, kPair = 0.035, kScalar = 0.046;
  constexpr double kCutShare = 0.48;  // more where runs start inside a line, and again a sector
  constexpr double kRunWaste = 86;    // elements' worth of time that a run of scalars loses
  if (!moves_lines(access)) {
    return (access == Access::kPairs ? kPair : kScalar) * (1 + kRunWaste / run);
  }
  const Index pitch = std::max(operand.row_stride, operand.column_stride) * element_bytes;
  const int cuts = (pitch % runtime::kLineBytes != 0) + (pitch % runtime::kSectorBytes != 0);
  return (access == Access::kCopyEngine ? kCopyEngineByte : kVectorByte) * element_bytes *
         (1 + kCutShare * cuts);
}

double loading(const Tiling& tile, const Product& product) {
  constexpr double kOutsideShare = 1.1;  // the copy engine is slower past a tensor's edges
  const Index bytes = product.element_bytes();
  const double inside = 1 / (padding(product.rows, tile.m) * padding(product.columns, tile.n) *
                             padding(product.depth, tile.k));
  const double a =
      per_loaded_element(tile.a, product.a, tile.a_transposed ? tile.m : tile.k, bytes);
  const double b =
      per_loaded_element(tile.b, product.b, tile.b_transposed ? tile.k : tile.n, bytes);
  return (tile.m * a + tile.n * b) * tile.k *
         (tile.a == Access::kCopyEngine ? 1 + kOutsideShare * (1 - inside) : 1);
}

double multiplying(const Tiling& tile, Index element_bytes) {
  constexpr double kTensorCores = 0.00037, kSplit = 0.00059, kFma = 0.0095;  // a multiply-add
  constexpr double kSplitting = 0.18, kTransposing = 0.24;                   // an element
  const auto terms = static_cast<double>(tile.m * tile.n * tile.k);
  if (tile.math != Math::kSplit) {
    return terms * (tile.math == Math::kFma ? kFma : kTensorCores * element_bytes / 2);
  }
  return terms * kSplit +
         tile.k * ((tile.m + tile.n) * kSplitting + tile.a_transposed * tile.m * kTransposing);
}

double storing(const Tiling& tile, const Product& product) {
  constexpr double kVectorByte = 0.024, kScalar = 0.18;
  constexpr double kCutRow = 5.7;  // a row that the copy engine ends inside a sector
  const Index bytes = product.element_bytes();
  const bool cuts =
      tile.out == Access::kCopyEngine && product.columns * bytes % runtime::kSectorBytes != 0;
  return tile.m *
         (tile.n * (moves_lines(tile.out) ? kVectorByte * bytes : kScalar) + cuts * kCutRow);
}

// With steps in flight, this share of the shorter of loading and multiplying is still not hidden.
constexpr double kUnhiddenShare = 0.2;
constexpr double kCompetingShare = 0.6;  // where scalar loads take fused multiply-adds' turns

double unhidden_share(const Tiling& tile) {
  if (tile.stages == 1) {
    return 1;
  }
  return tile.math == Math::kFma && tile.b == Access::kScalars ? kCompetingShare : kUnhiddenShare;
}

// Waits, which programs that share a multiprocessor sit out together.
constexpr double kStepWait = 180;
constexpr double kLoadWait = 260;         // more for a step, unless the steps ahead are in flight
constexpr double kStoreWaitByte = 0.025;  // for each byte of a tile
constexpr double kProgramWait = 1200;     // to start and end, which a persistent program does once

}  // namespace

Index Tiling::tiles(const Product& product) const {
  return product.batches * ceil_div(product.rows, m) * ceil_div(product.columns, n);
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

double Tiling::microseconds(const runtime::Target& target, const runtime::Program& program,
                            const Product& product, runtime::Split split) const {
  const Index bytes = product.element_bytes();
  const auto [shorter, longer] = std::minmax({loading(*this, product), multiplying(*this, bytes)});
  const double step = longer + shorter * unhidden_share(*this);
  const double work = split.chunk * step + storing(*this, product);
  const double waits = split.chunk * (kStepWait + kLoadWait / std::max<Index>(stages - 1, 1)) +
                       m * n * bytes * kStoreWaitByte;
  const Index each = ceil_div(tiles(product) * split.parts, target.multiprocessors);
  const Index rounds = ceil_div(each, runtime::resident(target, program));
  const Index starts = out == Access::kCopyEngine ? 1 : rounds;
  return (each * work + rounds * waits + starts * kProgramWait) / runtime::kCyclesPerMicrosecond +
         (split.parts > 1 ? runtime::kLaunchMicroseconds : 0);
}

}  // namespace gems::ops::matmul
