// An fp32 operand as 16-bit planes: gems_kernels/split_planes.py.
#pragma once

#include "ops/matmul/product.h"
#include "runtime/candidate.h"

namespace gems::ops::matmul {

class Planes {
 public:
  // `count` planes for each of the matrices, which are `rows` by K. They are still to be allocated.
  Planes(const Batch& source, Index batches, Index rows, Index size_k, Index count);

  // Of scratch, in whole cache lines.
  Index bytes() const;
  void place_at(uint64_t address) { address_ = address; }

  runtime::Descriptor tiles() const;
  runtime::Pointer extents() const;

  void split(const runtime::Target& target) const;
  // Adds so many `times` that to a candidate.
  void price(const runtime::Target& target, runtime::Candidate& candidate, double times) const;

 private:
  Index all_rows() const { return batches_ * rows_; }
  Batch values() const;
  auto plan(const runtime::Target& target) const;

  Batch source_;
  Index batches_, rows_, size_k_, count_, pitch_;
  uint64_t address_ = runtime::kLineBytes;
};

}  // namespace gems::ops::matmul
