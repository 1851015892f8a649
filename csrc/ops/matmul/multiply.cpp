#include "ops/matmul/multiply.h"

#include <ATen/Context.h>

#include "ops/matmul/plans.h"

namespace gems::ops::matmul {
namespace {

// Where every batch shares b and the other matrices lie end to end, those make one tall matrix.
Product stacked(Product product) {
  std::array<Batch*, 3> tensors = {&product.out, &product.a, &product.bias};
  const auto continues = [&](const Batch* tensor) {
    return product.rows == 1 || tensor->batch_stride == product.rows * tensor->row_stride;
  };
  if (product.b.batch_stride == 0 && std::all_of(tensors.begin(), tensors.end(), continues)) {
    for (Batch* tensor : tensors) {
      const Index row_stride = product.rows == 1 ? tensor->batch_stride : tensor->row_stride;
      *tensor = {tensor->data, 0, row_stride, tensor->column_stride, tensor->data.span};
    }
    product.rows *= std::exchange(product.batches, 1);
  }
  return product;
}

// The kernels write rows, and the vector kernels want the vector on the right.
Product oriented(const Product& product) {
  const bool flip = product.columns > 1 && (product.rows == 1 || product.out.column_major());
  return flip ? product.transposed() : product;
}

// A product with few rows or columns, as a batch of matrix-vector products with one matrix.
Product as_vectors(const Product& given) {
  Product product = given.rows < given.columns ? given.transposed() : given;
  for (Batch* tensor : {&product.out, &product.b, &product.bias}) {
    tensor->batch_stride = std::exchange(tensor->column_stride, 0);
  }
  product.batches = std::exchange(product.columns, 1);
  return product;
}

template <class... Plans>
void run_cheapest(const Target& target, const Product& product, Plans&&... plans) {
  const double least = std::min({plans.cost...});
  // The fold stops at the first.
  static_cast<void>(((plans.cost == least && (run(target, product, plans), true)) || ...));
}

void multiply_matrices(const Target& target, const Product& product) {
  // A few vectors are spread over the whole GPU, where tiles would walk a long K on a few
  // multiprocessors. But each reads the matrix from L2 again.
  constexpr Index kFewVectors = 32;
  // mv's plan prices those reads as if from DRAM. These scale its cost, by the width of its loads.
  constexpr double kVectorsFromCache = 1.1, kScalarsFromCache = 0.55;

  const bool exact_fp32 = product.dtype() == at::kFloat && !allows_tf32();
  auto tma = exact_fp32 ? Plan<kernels::MatmulTma>() : plan_tma(target, product);
  const bool in_tf32 = product.dtype() == at::kFloat && tma.variant;
  auto strips = in_tf32 ? Plan<kernels::MatmulStrips>() : plan_strips(target, product);
  auto pointers = plan_pointers(target, product);
  auto tiny = plan_tiny(target, product);
  if (product.batches == 1 && std::min(product.rows, product.columns) <= kFewVectors) {
    const Product batch = as_vectors(product);
    auto vectors = plan_vectors(target, batch);
    const double share = vectors.variant->config.vector > 1 ? kVectorsFromCache : kScalarsFromCache;
    if (vectors.cost * share < std::min({tiny.cost, tma.cost, strips.cost, pointers.cost})) {
      return run(target, batch, vectors);
    }
  }
  run_cheapest(target, product, tiny, tma, strips, pointers);
}

}  // namespace

// The older `allowTF32CuBLAS` throws once `fp32_precision` has been set.
bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

bool multiply(const Target& target, const Product& given) {
  const bool has_tiles = given.element_bytes() <= static_cast<Index>(sizeof(float));
  const Product product = oriented(has_tiles ? stacked(given) : given);
  if (product.columns == 1 && product.size_k > 0) {
    run_cheapest(target, product, plan_tiny(target, product), plan_vectors(target, product));
  } else if (has_tiles && product.size_k > 0) {
    multiply_matrices(target, product);
  } else if (product.size_k <= kTinyProduct / product.rows / product.columns) {
    run_cheapest(target, product, plan_tiny(target, product));
  } else {
    return false;
  }
  return true;
}

}  // namespace gems::ops::matmul
