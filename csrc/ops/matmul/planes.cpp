#include "ops/matmul/planes.h"

#include "kernels/split_planes.h"
#include "runtime/footprint.h"

namespace gems::ops::matmul {
namespace {

using kernels::SplitPlanes;
using runtime::ceil_div;
using runtime::round_up;

constexpr Index kPlaneBytes = 2, kExtentBytes = sizeof(int32_t);
constexpr Index kMostSplits = 32;  // that the kernel adds up

}  // namespace

Planes::Planes(const Batch& source, Index batches, Index rows, Index size_k, Index count)
    : source_(source),
      batches_(source.batch_stride ? batches : 1),
      rows_(rows),
      size_k_(size_k),
      count_(count),
      pitch_(round_up(size_k, runtime::kLineBytes / kPlaneBytes)) {}

// The values come first, then the extents, and then room for the partial ones.
Index Planes::bytes() const {
  const Index extents = 1 + std::min(kMostSplits, pitch_ / 32);
  return round_up(all_rows() * (count_ * pitch_ * kPlaneBytes + extents * kExtentBytes),
                  runtime::kLineBytes);
}

Batch Planes::values() const {
  const Index plane = rows_ * pitch_;
  const at::ScalarType dtype = count_ == 2 ? at::kHalf : at::kBFloat16;
  return {{address_, batches_ * count_ * plane, dtype}, plane, pitch_, 1, plane};
}

runtime::Descriptor Planes::tiles() const {
  return {values().data, {batches_ * count_, rows_, size_k_}, {rows_ * pitch_, pitch_, 1}};
}

runtime::Pointer Planes::extents() const {
  return {address_ + values().data.span * kPlaneBytes, all_rows(), at::kInt};
}

// The variant follows from the strides and sizes alone, so that it is no part of the choice.
auto Planes::plan(const runtime::Target& target) const {
  runtime::Plan<SplitPlanes> plan;
  auto& args = plan.args;
  args = {source_, values(), extents(), {}, rows_, size_k_, all_rows(), 0, true};
  double least = std::numeric_limits<double>::infinity();
  runtime::for_each_variant<SplitPlanes>(target, args, [&](const auto& variant) {
    const SplitPlanes::Config& tile = variant.config;
    const double padded = 1.0 * round_up(rows_, tile.block_rows) * round_up(pitch_, tile.block_k);
    const bool is_crosswise = tile.transposed != source_.column_major();
    const double cost = &variant == runtime::forced_program()
                            ? 0
                            : padded * (tile.vector > 1 ? 1 : 1.5) * (is_crosswise ? 8 : 1);
    if (cost < 0.75 * least) {  // the first have the longest rows, and more often one launch
      least = cost;
      plan.variant = &variant;
    }
  });
  const SplitPlanes::Config& tile = plan.variant->config;
  constexpr Index kProgramsPerSm = 8, kLeastSteps = 2;
  const Index blocks = batches_ * ceil_div(rows_, tile.block_rows);
  const Index steps = ceil_div(size_k_, tile.block_k);
  const runtime::Split split = runtime::split_loop(
      target, steps, blocks, kProgramsPerSm, std::max(kLeastSteps, ceil_div(steps, kMostSplits)));
  args.chunk = split.chunk;
  if (split.count > 1) {
    args.partial_extents = args.extents.advanced(all_rows());
    args.partial_extents.span = all_rows() * split.count;
  }
  plan.grid = {blocks, split.count};
  return plan;
}

void Planes::split(const runtime::Target& target) const {
  auto planned = plan(target);
  runtime::launch(target, planned);
  if (planned.grid[1] > 1) {
    planned.args.measures = false;
    runtime::launch(target, planned);
  }
}

void Planes::price(const runtime::Target& target, runtime::Candidate& candidate,
                   double times) const {
  const auto [variant, args, grid] = plan(target);
  const double read = runtime::Footprint(sizeof(float))
                          .by(rows_, source_.row_stride)
                          .by(size_k_, source_.column_stride)
                          .by(batches_, source_.batch_stride)
                          .bytes();
  const double written = values().data.bytes();
  const Index occupancy = runtime::occupancy(target, *variant);
  const double running = std::min(1.0, 1.0 * occupancy * target.multiprocessors / grid[0]);
  const runtime::Work totals{
      .read_bytes = read,
      .written_bytes = written,
      .missed_bytes = read * runtime::missed_share(target, read * (grid[1] > 1 ? 1 : running)),
      .operations = 1.0 * all_rows() * pitch_,
      .l2_bytes = 2 * read + written};
  runtime::Work work = runtime::scheduled(target, totals, grid[0] * grid[1], args.chunk, occupancy);
  work.launches = grid[1] > 1 ? 2 : 1;
  candidate.launch(*variant, runtime::repeated(work, times));
}

}  // namespace gems::ops::matmul
