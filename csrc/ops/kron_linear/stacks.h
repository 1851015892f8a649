// What the plans of the fused kernels share: tiles of stacked tokens, as in common/stacks.py.
#pragma once

#include "ops/kron_linear/fused.h"
#include "ops/matmul/tiling.h"
#include "runtime/footprint.h"

namespace gems::ops::kron_linear {

template <class Kernel>
const runtime::Variant<Kernel>& variant_of(const runtime::Program& program) {
  return static_cast<const runtime::Variant<Kernel>&>(program);
}

// Fills in what the kernels' arguments have in common.
template <class Args>
Args arguments_for(const Problem& problem) {
  const Factor &a = problem.factors[0], &b = problem.factors[1];
  Args args;
  args.x = problem.x.matrices(a.columns, b.columns);
  args.a = a.matrices;
  args.a_rows = a.rows;
  args.a_columns = a.columns;
  if constexpr (requires { args.tokens; }) {
    args.tokens = problem.tokens;
  }
  return args;
}

// The same for the kernels that keep b on chip. They take it by rows or by columns.
template <class Args>
Args resident_arguments(const Problem& problem) {
  const Factor& b = problem.factors[1];
  auto args = arguments_for<Args>(problem);
  args.b = b.matrices.data;
  args.b_batch_stride = b.matrices.batch_stride;
  args.b_by_columns = b.columns > 1 && b.matrices.column_stride != 1;
  args.b_pitch = args.b_by_columns ? b.matrices.column_stride : b.matrices.row_stride;
  args.b_rows = b.rows;
  args.b_columns = b.columns;
  return args;
}

// Whether 32 bits count the tokens, and reach across a tile of so many.
inline bool fits_index32(const Problem& problem, Index per_tile) {
  const auto reaches = [&](const Rows& rows, Index features) {
    const double gaps = std::min(per_tile, problem.tokens) - 1;
    return gaps * rows.stride + 1.0 * (features - 1) * rows.step < runtime::kIndex32Limit;
  };
  const Sides weight = problem.weight();
  return problem.all_tokens() < runtime::kIndex32Limit && reaches(problem.x, weight.columns) &&
         reaches(problem.y, weight.rows) && reaches(problem.bias, weight.rows);
}

// How many tokens a mixer of these sides takes, or 0 if one does not fit.
inline Index tokens_in_mixer(const Problem& problem, Index out_rows, Index in_rows) {
  return std::min(out_rows / problem.factors[0].rows, in_rows / problem.factors[0].columns);
}

// The same for a kernel that keeps b. It is 1 where tokens lie too far apart for 32-bit offsets,
// and for a variant of scalar accesses where they do not lie end to end.
template <class Config>
Index group_of(const Problem& problem, const Config& tile) {
  const Index fitting =
      std::min(tokens_in_mixer(problem, tile.out_rows, tile.in_rows), problem.tokens);
  const Sides weight = problem.weight();
  const bool dense = problem.x.stride == weight.columns * problem.x.step &&
                     problem.y.stride == weight.rows * problem.y.step;
  const Index group = tile.groups && fits_index32(problem, fitting) && (tile.vector > 1 || dense)
                          ? fitting
                          : std::min<Index>(fitting, 1);
  return fits_index32(problem, group) ? group : 0;
}

// Over the whole GPU: of reading the factors, x and the bias, and writing y. The programs ask for x
// and y so many times, and do so many multiply-adds.
inline runtime::Work streaming(const Problem& problem, Index x_times, Index y_times, Index vector,
                               double multiply_adds) {
  const Factor &a = problem.factors[0], &b = problem.factors[1];
  const Index bytes = problem.element_bytes();
  const double in = 1.0 * problem.all_tokens() * a.columns * b.columns * bytes;
  const double out = 1.0 * problem.all_tokens() * a.rows * b.rows * bytes;
  const double asked_out = (y_times + (problem.bias.data.address != 0)) * out;
  const double others =
      (a.matrices.data.span + b.matrices.data.span + problem.bias.data.span) * bytes;
  const double math =
      problem.dtype() == at::kFloat ? matmul::Tiling::kBf16x6 : matmul::Tiling::kTensorCores;
  return {.read_bytes = in + others,
          .written_bytes = out,
          .operations = multiply_adds * math,
          .l2_bytes = x_times * in + asked_out,
          .cut_bytes = x_times * in * runtime::cuts(b.columns * bytes) +
                       asked_out * runtime::cuts(b.rows * bytes),
          .requests = (x_times * in + asked_out) / (runtime::kWarpSize * vector * bytes)};
}

}  // namespace gems::ops::kron_linear
