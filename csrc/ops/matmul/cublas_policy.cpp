// gems takes only the classes in which it is reliably ahead. Their bounds are fitted to some two
// thousand random products on an H200 (benchmarks/survey.py --direct).
#include "ops/matmul/cublas_policy.h"

#include "ops/matmul/multiply.h"

namespace gems::ops::matmul {
namespace {

struct Facts {
  double batches, rows, size_k, columns;  // in floating point, so that no product overflows
  Index element_bytes;
  Batch a, b;

  double results() const { return batches * rows * columns; }
  // The K at which the operands have as many elements as the result.
  double balanced_k() const { return rows * columns / (rows + columns); }

  bool operands_align_to(Index bytes) const {
    const auto aligns = [&](const Batch& operand) {
      const Index line = std::max(operand.row_stride, operand.column_stride);
      return std::min(operand.row_stride, operand.column_stride) <= 1 &&
             (operand.data.address | (line | operand.batch_stride) * element_bytes) % bytes == 0;
    };
    return aligns(a) && aligns(b);
  }
  bool all_align_to(Index bytes) const {
    return operands_align_to(bytes) && static_cast<Index>(columns) * element_bytes % bytes == 0;
  }
};

const char* with_a_vector(const Facts& product) {
  constexpr double kLargeBytes = 4e6;
  const Batch matrix = product.columns == 1 ? product.a : product.b.transposed();
  const double bytes = product.results() * product.size_k * product.element_bytes;
  return product.batches > 1 && matrix.column_major() && bytes > kLargeBytes
             ? "ATen: cuBLAS is as fast on large batches of vectors that run down columns"
             : nullptr;
}

// cuBLAS has no kernel that starts as quickly, unless the product suits its 16-bit ones.
bool is_small(const Facts& product) {
  constexpr double kShortK = 16, kFewResults = 5e5;
  return product.size_k <= kShortK && product.results() <= kFewResults &&
         !(product.element_bytes == 2 && product.all_align_to(runtime::kVectorBytes));
}

// Whether writing and rereading the bias is a large share of ATen's time.
bool bias_matters(const Facts& product) {
  // Multiples of the balanced K. Tensor cores make short work of 16-bit products up to kLongK.
  constexpr double kAlways = 2, kUnaligned = 32, kLongK = 512;
  const double multiple = product.size_k / product.balanced_k();
  return multiple <= kAlways ||
         (product.element_bytes == 2 && product.size_k <= kLongK &&
          (multiple <= kUnaligned || product.operands_align_to(runtime::kVectorBytes)));
}

// gems runs fp32 on tensor cores, which pays where there are tiles enough and vector loads.
bool fp32_wins(const Facts& product) {
  constexpr double kShortK = 16, kResultsPerTerm = 1024;
  return product.operands_align_to(runtime::kVectorBytes) && !product.a.column_major() &&
         product.size_k > kShortK && product.results() >= kResultsPerTerm * product.size_k;
}

// On rows of an odd length cuBLAS falls to its slowest kernels.
bool sixteen_bits_win(const Facts& product) {
  constexpr double kShortK = 128, kResultsPerTerm = 256;
  return !product.all_align_to(2 * product.element_bytes) && product.size_k > kShortK &&
         product.results() >= kResultsPerTerm * product.size_k;
}

}  // namespace

const char* why_cublas(const runtime::Target& target, const at::Tensor& a, const at::Tensor& b,
                       bool copies_bias) {
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  const Facts product{real(a.size(0)),  real(a.size(1)), real(a.size(2)), real(b.size(2)),
                      a.element_size(), as_batch(a),     as_batch(b)};
  if (product.rows == 1 || product.columns == 1) {
    return with_a_vector(product);
  }
  if (product.rows * product.size_k * product.columns <= kTinyProduct) {
    return nullptr;
  }
  if (product.element_bytes > 4) {
    return "ATen: cuBLAS has the products of float64 and complex matrices";
  }
  if (target.arch != 90) {
    return "ATen: gems' matrix kernels have been measured against cuBLAS only on Hopper";
  }
  if (is_small(product)) {
    return nullptr;
  }
  if (a.scalar_type() == at::kFloat && allows_tf32()) {
    return "ATen: cuBLAS is faster in TF32";
  }
  const bool wins = (copies_bias && bias_matters(product)) ||
                    (product.element_bytes == 2 ? sixteen_bits_win(product) : fp32_wins(product));
  return wins ? nullptr : "ATen: cuBLAS is as fast or faster at this size and alignment";
}

}  // namespace gems::ops::matmul
