// Casts and products of small matrices, several to a launch.
#pragma once

#include "ops/view.h"
#include "runtime/candidate.h"

namespace gems::ops::lokr {

// Of a matrix, so that 32-bit offsets reach across it.
constexpr runtime::Index kLongestSide = (1 << 15) - 1;

// All of a list's results have one dtype, as have its left operands and its right ones.
class SmallProducts {
 public:
  // out = scale * left @ right
  void multiply(const View& out, const View& left, const View& right, double scale);
  // `out` is a block-diagonal matrix of one or more copies of `scale * source`.
  void spread(const View& out, const View& source, double scale);
  // The adjoint of that: `out` is `scale` times the sum of the blocks on the source's diagonal.
  void collect(const View& out, const View& source, double scale);

  // Adds a launch whose largest job has such a result, in 16 bits, of so many terms each.
  static void price(const runtime::Target& target, runtime::Candidate& candidate,
                    runtime::Index rows, runtime::Index columns, runtime::Index terms);

  // The tensors must still be alive.
  void launch(const runtime::Target& target) const;

 private:
  struct Job {
    runtime::Pointer out, left, right;
    runtime::Dim rows, columns, terms;
    runtime::Index copies;
    double scale;
  };

  c10::SmallVector<Job, 4> jobs_;
};

}  // namespace gems::ops::lokr
