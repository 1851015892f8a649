// The kinds of kernel argument. Each is whole 64-bit words, laid out as aot/parameters.py counts
// them; generated code asserts that the two agree.
#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>

namespace gems::runtime {

// A size, stride or flag. Never negative.
using Index = int64_t;

constexpr Index kIndex32Limit = 1 << 30;  // the bound on the indices of a 32-bit variant
constexpr Index kVectorBytes = 16;        // the widest load or store of one thread
constexpr Index kLineBytes = 128;         // a cache line
constexpr Index kSectorBytes = 32;        // the part of a line that memory moves

constexpr Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return ceil_div(count, size) * size; }

// A tensor's first element. The default is null, which suits every variant.
struct Pointer {
  uint64_t address = 0;
  Index span = 0;  // elements from the first to the last, inclusive
  alignas(8) c10::ScalarType dtype = c10::ScalarType::Undefined;

  bool holds(std::initializer_list<c10::ScalarType> dtypes) const {
    return address == 0 || std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
  }

  bool operator==(const Pointer&) const = default;

  double bytes() const { return static_cast<double>(span) * c10::elementSize(dtype); }

  // Null stays null.
  Pointer advanced(Index elements) const {
    return address ? Pointer{address + elements * c10::elementSize(dtype), span - elements, dtype}
                   : *this;
  }
};

// A coefficient, such as alpha.
struct Scalar {
  double real = 0;
  double imag = 0;
};

// A batch of matrices. The stride along a size of 1 is 0.
struct Batch {
  Pointer data;
  Index batch_stride = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  Index matrix_span = 0;  // of one matrix

  bool operator==(const Batch&) const = default;

  bool column_major() const { return row_stride != 0 && row_stride < column_stride; }
  bool interleaves_batches() const {
    return batch_stride != 0 && batch_stride < std::max(row_stride, column_stride);
  }
  Batch transposed() const { return {data, batch_stride, column_stride, row_stride, matrix_span}; }
};

// A batch of matrices for TMA. The launcher encodes it for the variant's tile.
struct Descriptor {
  Pointer data;
  std::array<Index, 3> sizes{};  // outermost first
  std::array<Index, 3> strides{};

  // Whether TMA can address it.
  bool encodable() const {
    if (data.address == 0 || data.address % kVectorBytes != 0 || strides[2] != 1) {
      return false;
    }
    constexpr Index kSizeLimit = Index{1} << 31, kStrideBytesLimit = Index{1} << 40;
    const auto element_bytes = static_cast<Index>(c10::elementSize(data.dtype));
    const auto suits = [&](Index stride) {
      return stride > 0 && stride < kStrideBytesLimit / element_bytes &&
             stride * element_bytes % kVectorBytes == 0;
    };
    return suits(strides[0]) && suits(strides[1]) &&
           *std::max_element(sizes.begin(), sizes.end()) < kSizeLimit;
  }
};

// Scratch for the partial sums of a split reduction, or null.
struct Partials {
  Pointer data;
  Index splits = 0;
  Index split_stride = 0;
  Index element_stride = 0;
};

// One dimension of a flat index, with its stride in each of up to three tensors.
struct Dim {
  using Strides = std::array<Index, 3>;

  Dim() = default;
  Dim(Index size, Strides strides)
      : size(size), reciprocal(((uint64_t{1} << 63) - 1) / size + 1), strides(strides) {}

  Index size = 0;
  uint64_t reciprocal = 0;  // ceil(2^63 / size), for the kernels to divide by
  Strides strides{};
};

// Innermost first. Entries past the rank stay zero.
using Dims = std::array<Dim, 12>;

// Whether dimension `outer` can be merged into `inner`. Each has a `size` and `strides`.
bool continues(const auto& inner, const auto& outer) {
  return std::ranges::equal(inner.strides, outer.strides, {},
                            [&](Index stride) { return inner.size * stride; });
}

}  // namespace gems::runtime
