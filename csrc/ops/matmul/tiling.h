// What the plans of the tiled kernels share: the order of tiles, and how long they take.
#pragma once

#include "ops/matmul/product.h"
#include "runtime/plan.h"

namespace gems::ops::matmul {

// How a variant goes about a product.
struct Tiling {
  enum class Math { kTensorCores, kBf16x6, kFma };
  enum class Access { kTma, kVectors, kScalars };  // pairs cost as scalars do

  Index m, n, k, stages;
  bool a_transposed, b_transposed;
  Math math = Math::kTensorCores;
  Access a = Access::kTma, b = Access::kTma, out = Access::kTma;
  Index strip = 0;  // if a program keeps its tile of b, how many tiles of the result it walks down

  template <class Config>
  static Tiling of(const Config& config) {
    return {config.block_m, config.block_n,           config.block_k,
            config.stages,  config.a_transposed != 0, config.b_transposed != 0};
  }

  Index tiles(const Product& product) const;
  Index steps(const Product& product) const { return runtime::ceil_div(product.size_k, k); }

  // From a program's number to its tile's (batch, row, column), counted in tiles.
  runtime::Dims order(const Product& product) const;

  // An estimate. It leaves out the time to move the tensors, which is the same for every tiling.
  double microseconds(const runtime::Target& target, const runtime::Program& program,
                      const Product& product, runtime::Split split) const;
};

}  // namespace gems::ops::matmul
