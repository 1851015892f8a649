// How much memory a set of strided elements touches, for counting a launch's Work.
#pragma once

#include <c10/util/SmallVector.h>

#include <limits>

#include "runtime/arguments.h"

namespace gems::runtime {

class Footprint {
 public:
  static constexpr double kAll = std::numeric_limits<double>::infinity();

  explicit Footprint(Index element_bytes) : element_bytes_(element_bytes) {}

  // Of the first `count` flat indices of `dims`, in the tensor that has stride number `tensor`.
  Footprint(Index element_bytes, const Dims& dims, size_t tensor, double count = kAll)
      : Footprint(element_bytes) {
    by(dims, tensor, count);
  }

  // Repeats the elements so far `size` times, `stride` elements apart.
  Footprint& by(double size, Index stride);
  Footprint& by(const Dims& dims, size_t tensor, double count = kAll);

  // The cache lines, and the bytes in the sectors, if every run starts on one.
  double lines() const { return blocks(kLineBytes); }
  double bytes() const { return blocks(kSectorBytes) * kSectorBytes; }

 private:
  struct Extent {
    double size, stride_bytes;
  };

  double blocks(double block_bytes) const;

  Index element_bytes_;
  c10::SmallVector<Extent, 6> extents_;  // by rising stride
};

// For rows `pitch_bytes` apart: 1 if they start inside cache lines, and 2 if inside sectors too.
inline int cuts(Index pitch_bytes) {
  return (pitch_bytes % kLineBytes != 0) + (pitch_bytes % kSectorBytes != 0);
}

}  // namespace gems::runtime
