#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using runtime::ceil_div;
using runtime::padding;
using Access = Tiling::Access;
using Math = Tiling::Math;

// All in cycles of one multiprocessor, fitted to sweeps on an H200 (benchmarks/sweep.py --drawn).

// A tile of `height` by `width` elements of an operand. `inside` is the mean share of it that
// lies within the matrix.
struct Load {
  Access access;
  const Batch& operand;
  Index height, width;
  bool transposed;
  double inside;
};

double loading(const Load& load, Index element_bytes) {
  constexpr double kTmaByte = 0.012, kVectorByte = 0.02;
  constexpr double kShortScalar = 0.092, kWordScalar = 0.2;
  // Extra cost for rows that are not aligned to a cache line, and as much again if not to a sector.
  constexpr double kCutShare = 0.33;
  constexpr double kShortShare = 0.34;   // and for a tile whose rows are shorter than a line
  constexpr double kOutsideShare = 1.8;  // TMA is slower past a tensor's edges
  const auto elements = static_cast<double>(load.height * load.width);
  if (load.access == Access::kScalars) {
    return elements * (element_bytes == 2 ? kShortScalar : kWordScalar);
  }
  const Index pitch = std::max(load.operand.row_stride, load.operand.column_stride) * element_bytes;
  const int cuts = (pitch % runtime::kLineBytes != 0) + (pitch % runtime::kSectorBytes != 0);
  const Index run = (load.transposed ? load.height : load.width) * element_bytes;
  const double per_byte = load.access == Access::kVectors
                              ? kVectorByte
                              : kTmaByte * (1 + kOutsideShare * (1 - load.inside));
  return elements * element_bytes * per_byte * (1 + kCutShare * cuts) *
         (1 + kShortShare * (run < runtime::kLineBytes));
}

// Of one step's tiles of a and b.
std::pair<double, double> loading(const Tiling& tile, const Product& product) {
  const double k_padding = padding(product.size_k, tile.k);
  const Load a{tile.a, product.a,         tile.m,
               tile.k, tile.a_transposed, 1 / (k_padding * padding(product.rows, tile.m))};
  const Load b{tile.b, product.b,         tile.k,
               tile.n, tile.b_transposed, 1 / (k_padding * padding(product.columns, tile.n))};
  return {loading(a, product.element_bytes()), loading(b, product.element_bytes())};
}

double multiplying(const Tiling& tile, Index element_bytes) {
  constexpr double kTensorCores = 0.00042, kBf16x6 = 0.0036, kFma = 0.0074;  // a multiply-add
  constexpr double kConverting = 0.059, kTransposing = 0.14;                 // an element
  const auto terms = static_cast<double>(tile.m * tile.n * tile.k);
  if (tile.math != Math::kBf16x6) {
    return terms * (tile.math == Math::kFma ? kFma : kTensorCores * element_bytes / 2);
  }
  const Index converted_lines = tile.strip ? tile.m : tile.m + tile.n;
  const bool transposes = tile.a_transposed && tile.a != Access::kScalars;
  return terms * kBf16x6 +
         tile.k * (converted_lines * kConverting + transposes * tile.m * kTransposing);
}

double storing(const Tiling& tile, const Product& product) {
  constexpr double kTmaByte = 0.011, kVectorByte = 0.016, kScalar = 0.16;
  constexpr double kCutElement = 0.038;  // more where TMA ends rows inside a sector
  const Index bytes = product.element_bytes();
  const bool cuts = product.columns * bytes % runtime::kSectorBytes != 0;
  return tile.m * tile.n *
         (tile.out == Access::kTma       ? kTmaByte * bytes + cuts * kCutElement
          : tile.out == Access::kVectors ? kVectorByte * bytes
                                         : kScalar);
}

// With steps in flight, this share of the shorter of loading and multiplying is still not hidden.
constexpr double kUnhiddenShare = 0.14;
constexpr double kCompetingShare = 0.63;  // where scalar loads and FMAs compete to be issued

double unhidden_share(const Tiling& tile) {
  if (tile.stages == 1) {
    return 1;
  }
  return tile.math == Math::kFma && tile.b == Access::kScalars ? kCompetingShare : kUnhiddenShare;
}

constexpr double kBiasTilesCost = 1.2;  // of the operands' loads, which share TMA
constexpr double kBusyWarps = 4.4;      // without TMA, fewer warps leave a multiprocessor idle

// Latencies. The programs on one multiprocessor overlap theirs, so these count once a wave.
constexpr double kStepWait = 38;
constexpr double kLoadWait = 180;           // more for a step, unless the steps ahead are in flight
constexpr double kStoreWaitByte = 0.021;    // for each byte of a tile
constexpr double kFirstProgramWait = 1200;  // to start and end
constexpr double kNextProgramWait = 2000;   // which a persistent program does not have
constexpr double kDescriptorWait = 690;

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
  const bool tma = a == Access::kTma;
  const auto [a_load, b_load] = loading(*this, product);
  const double loads = (strip ? a_load : a_load + b_load) *
                       (tma && product.bias.row_stride != 0 ? kBiasTilesCost : 1);
  const auto [shorter, longer] = std::minmax({loads, multiplying(*this, bytes)});
  const double step = longer + shorter * unhidden_share(*this);

  // Of one program, where a persistent one counts as a program for each tile.
  const Index turns = std::max<Index>(strip, 1), down = ceil_div(product.rows, m);
  const double work = turns * (split.chunk * step + storing(*this, product)) + (strip ? b_load : 0);
  const double waits =
      turns * (split.chunk * (kStepWait + kLoadWait / std::max<Index>(stages - 1, 1)) +
               m * n * bytes * kStoreWaitByte);

  const Index programs = tiles(product) / down * ceil_div(down, turns) * split.count;
  const Index each = ceil_div(programs, target.multiprocessors);
  const Index at_once = std::min(each, runtime::occupancy(target, program));
  const Index waves = ceil_div(each, at_once);
  const double idling = tma ? 1 : std::max(1.0, kBusyWarps / (at_once * program.warps));
  const Index successors = tma && !strip ? 0 : waves - 1;
  const double starting = kFirstProgramWait + successors * kNextProgramWait + tma * kDescriptorWait;
  return (each * work * idling + waves * waits + starting) / runtime::kCyclesPerMicrosecond +
         (split.count > 1 ? runtime::kLaunchMicroseconds : 0);
}

}  // namespace gems::ops::matmul
