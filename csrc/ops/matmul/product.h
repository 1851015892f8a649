// The work behind mv, bmm and baddbmm, as the kernels see it.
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

  c10::ScalarType dtype() const { return out.data.dtype; }
  Index element_bytes() const { return static_cast<Index>(c10::elementSize(dtype())); }
  Index results() const { return batches * rows * columns; }

  // From a flat index of the result to its offset in `out`.
  runtime::Dims out_dims() const;

  // The same numbers, as the product of b's transpose and a's.
  Product transposed() const;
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

// The tensor, broadcast to three dimensions. Null for an undefined one.
Batch as_batch(const at::Tensor& tensor);
Batch as_batch(const View& view);

// A batch of matrices as a tensor. One that every batch shares is a batch of one.
View as_view(const Batch& batch, Index batches, Index rows, Index columns);

// Fills in what the arguments of the kernels that take a whole Product have in common.
template <class Args>
Args arguments_for(const Product& product) {
  Args args;
  args.out = product.out;
  args.a = product.a;
  args.b = product.b;
  args.bias = product.bias;
  args.alpha = product.alpha;
  args.beta = product.beta;
  args.size_k = product.size_k;
  return args;
}

}  // namespace gems::ops::matmul
