// The work behind mv and the matrix products, as the kernels see it.
#pragma once

#include "ops/view.h"

namespace gems::ops::matmul {

using runtime::Batch;
using runtime::Index;

// out = beta * bias + alpha * a b, for `batches` of (rows, K) by (K, columns) matrices.
struct Product {
  Index batches = 1, rows = 1, columns = 1, size_k = 1;
  Batch out, a, b;
  Batch bias;  // null if there is none, and then beta is 0
  runtime::Scalar alpha{1}, beta{0};
  bool conjugate_a = false, conjugate_b = false;
  // b is a's transpose, so their product must come out exactly symmetric.
  bool is_gram = false;
  // It is a packed copy, in which zeros fill any gap between one row or column and the next.
  bool a_is_packed = false, b_is_packed = false;

  using Sides = std::array<Index, 4>;
  Sides sides() const { return {batches, rows, columns, size_k}; }

  // Of the operands. The result and the bias may be fp32 where that is 16-bit.
  c10::ScalarType dtype() const { return (a.data.address ? a : out).data.dtype; }
  Index element_bytes() const { return static_cast<Index>(c10::elementSize(dtype())); }
  Index results() const { return batches * rows * columns; }

  // From a flat index of the result to its offset in `out`.
  runtime::Dims out_dims() const;

  // The same numbers, as the product of b's transpose and a's.
  Product transposed() const;

  // So many of its batches, rows, columns and terms, from `first` on.
  Product part(const Sides& first, const Sides& counts) const;
};

// What a product asks of DRAM, whichever kernel does it.
class Traffic {
 public:
  explicit Traffic(const Product& product);

  // Fills that in, for a launch whose other Work is known.
  void complete(const runtime::Target& target, runtime::Work& work) const;

 private:
  double read_bytes_ = 0, written_bytes_;
  double reused_bytes_ = 0;  // that L2 must keep for each sector to be read once
};

// From one row or column of a packed copy to the next. Padding would multiply a short one's size.
Index packed_pitch(Index length, Index element_bytes);

// The tensor, broadcast to three dimensions. Null for an undefined one.
Batch as_batch(const at::Tensor& tensor);
Batch as_batch(const View& view);

// A batch of matrices as a tensor. One that every batch shares is a batch of one.
View as_view(const Batch& batch, Index batches, Index rows, Index columns);

// The same for TMA, as it lies in memory.
runtime::Descriptor as_descriptor(const Batch& batch, Index batches, Index rows, Index columns);

// Fills in what the arguments of the kernels that take a whole Product have in common.
template <class Args>
Args arguments_for(const Product& product) {
  Args args;
  args.out = product.out;
  if constexpr (std::is_same_v<decltype(args.a), Batch>) {
    args.a = product.a;
    args.b = product.b;
  } else {
    args.a = as_descriptor(product.a, product.batches, product.rows, product.size_k);
    args.b = as_descriptor(product.b, product.batches, product.size_k, product.columns);
  }
  if constexpr (requires { args.bias; }) {
    args.bias = product.bias;
    args.beta = product.beta;
  }
  if constexpr (requires { args.rows; }) {
    args.rows = product.rows;
    args.columns = product.columns;
  }
  args.alpha = product.alpha;
  args.size_k = product.size_k;
  return args;
}

}  // namespace gems::ops::matmul
