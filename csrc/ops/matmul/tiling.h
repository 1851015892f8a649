// What the plans of the tiled kernels share: the order of tiles, and the work in them.
#pragma once

#include "ops/matmul/product.h"
#include "runtime/plan.h"

namespace gems::ops::matmul {

// How a variant goes about a product.
struct Tiling {
  // What a multiply-add takes, in a thread's instructions.
  static constexpr double kTensorCores = 1 / 32.0, kTf32 = 2 * kTensorCores,
                          kBf16x6 = 6 * kTensorCores, kFma = 1;

  struct Access {
    Index vector = 0;   // elements for each lane, or 0 for TMA
    bool down = false;  // the lanes run down the columns
  };

  Index m, n, k;
  Access a{}, b{}, out{};
  double math = kTensorCores;
  Index strip = 1;           // how many tiles of the result a program walks down with one tile of b
  bool is_triangle = false;  // it computes half of a Gram matrix's tiles, and mirrors them

  template <class Config>
  static Tiling of(const Config& config) {
    Tiling tiling{config.block_m,
                  config.block_n,
                  config.block_k,
                  {0, config.a_transposed != 0},
                  {0, config.b_transposed != 0}};
    if constexpr (requires { config.gram; }) {
      tiling.is_triangle = config.gram;
    }
    return tiling;
  }

  // A descriptor does not say which way round it is, so the guards cannot check this.
  bool suits_descriptors(const Product& product) const;

  Index tiles(const Product& product) const;
  Index steps(const Product& product) const { return runtime::ceil_div(product.size_k, k); }

  // From a program's number to its tile's (batch, row, column), counted in tiles.
  runtime::Dims order(const Product& product) const;

  // Over the whole GPU, and so still to be scheduled.
  runtime::Work totals(const Product& product) const;
};

}  // namespace gems::ops::matmul
