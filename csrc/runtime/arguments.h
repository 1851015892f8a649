// The kinds of kernel argument. Each is whole 64-bit words, laid out as aot/declaration.py counts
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

constexpr Index kVectorBytes = 16;  // the widest load or store of one thread
constexpr Index kLineBytes = 128;   // a cache line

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

}  // namespace gems::runtime
