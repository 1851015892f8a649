// A Kronecker product as a broadcast multiplication. Dimension d of the product is two: a's of
// that dimension, then b's. This puts them in memory order and merges what it can, so that an
// outer product and a convolution weight look to the kernels like the 2-D case.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <numeric>

#include "runtime/key.h"

namespace gems::ops::kron {

using runtime::Index;

// The most dimensions of one factor that the kernels take, after merging.
constexpr int kMaxRank = std::tuple_size_v<runtime::Dims> / 2;

// A factor's place in a product. Sizes are aligned with the product's last dimensions.
struct Factor {
  c10::IntArrayRef sizes;
  c10::IntArrayRef strides;  // empty if its values are not read
  // Dimensions of size 1 that follow `sizes`: 1 makes a vector a column.
  int64_t trailing = 0;

  static Factor of(const at::Tensor& tensor) { return {tensor.sizes(), tensor.strides()}; }
};

// What a Layout is for, beyond the plain product.
struct Uses {
  // Leading dimensions that broadcast, where the others multiply.
  int64_t batch_rank = 0;
  // Either fills Axis::third_stride, which stops some dimensions from merging.
  bool gradients = false;
  c10::IntArrayRef addend_strides{};  // one for each dimension of the product
};

constexpr int kBoth = 2;  // the owner of a batch dimension that neither factor broadcasts along

struct Axis {
  int factor;  // 0 for a, 1 for b, or kBoth
  Index size;
  Index product_stride;
  std::array<Index, 2> factor_strides;
  Index third_stride;  // in the addend, or in a contiguous gradient of the factor's shape
};

class Layout {
 public:
  // The strides are those of the result, or its gradient, which is not empty.
  Layout(c10::IntArrayRef product_strides, const Factor& a, const Factor& b, const Uses& uses);

  // Innermost first, and never none.
  c10::ArrayRef<Axis> axes() const { return axes_; }

  // The factor that owns the innermost axis.
  int inner() const { return axes_.front().factor; }
  Index count(int factor) const;
  int rank(int factor) const;
  bool fits_kernels() const;

  // One factor's axes, with strides (product, factor, third).
  runtime::Dims dims(int factor) const;

  // Keeps that many steps of the outermost axis.
  void shorten(Index steps);

  // For an addend that has been copied into the product's place.
  Layout with_addend_in_place() const;

  void add_to(runtime::Key& key) const;

 private:
  Layout() = default;

  // Of the axes so far, it must lie outside them all.
  void append(const Axis& axis);

  c10::SmallVector<Axis, 8> axes_;
};

// The fewest steps of `slab` elements that cover a multiple of `bytes`.
inline Index steps_to_align(Index bytes, Index slab, Index element_bytes) {
  const Index elements = bytes / element_bytes;
  return elements / std::gcd(slab, elements);
}

// A view of a product with all of a's dimensions first, then all of b's, but for those of size 1.
// Reshaped, it is the outer product of the flattened factors.
at::Tensor separate_factors(const at::Tensor& product, const Factor& a, const Factor& b);

}  // namespace gems::ops::kron
