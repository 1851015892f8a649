// A call of kron_linear or its backward operator, as the plans see it. Its tensors need not exist.
#pragma once

#include "ops/view.h"

namespace gems::ops::kron_linear {

using runtime::Batch;
using runtime::Index;

// A row for each token.
struct Rows {
  runtime::Pointer data;
  Index stride = 0;  // from one token to the next
  Index step = 1;    // within a token

  // Of a tensor broadcast to `sizes`, or nothing where its leading dimensions do not merge.
  static std::optional<Rows> of(const at::Tensor& tensor, c10::IntArrayRef sizes);
  static Rows fresh(Index tokens, Index features, at::ScalarType dtype) {
    return {unallocated(tokens * features, dtype), features};
  }

  bool is_dense(Index features) const { return step == 1 && stride == features; }

  // Each token as a matrix.
  Batch matrices(Index rows, Index columns) const {
    return {data, stride, columns * step, step, (rows * columns - 1) * step + 1};
  }
};

struct Sides {
  Index rows = 1, columns = 1;
  bool is_batched = false;  // each batch has its own matrix

  friend Sides kron_of(const Sides& a, const Sides& b) {
    return {a.rows * b.rows, a.columns * b.columns, a.is_batched || b.is_batched};
  }
};

struct Factor : Sides {
  Batch matrices;

  // From a matrix or a batch of them.
  static Factor of(const View& view);
  static Factor fresh(const Sides& sides, Index batches, at::ScalarType dtype);

  Factor transposed() const { return {{columns, rows, is_batched}, matrices.transposed()}; }
};

// y = beta * bias + alpha * kron_linear(x, factors), for `batches` runs of `tokens` tokens. In a
// backward pass y is the incoming gradient.
struct Problem {
  Index batches = 1, tokens = 1;
  c10::SmallVector<Factor, 4> factors;
  Rows x, y;
  Rows bias{};  // null if there is none
  runtime::Scalar alpha{1}, beta{0};

  at::ScalarType dtype() const { return x.data.dtype; }
  Index element_bytes() const { return static_cast<Index>(c10::elementSize(dtype())); }
  Index all_tokens() const { return batches * tokens; }
  Sides weight() const;
  // Of x or y, whichever is larger.
  double elements() const;

  bool is_plain() const { return !bias.data.address && alpha.real == 1 && alpha.imag == 0; }
  bool is_in_place() const { return bias.data.address == y.data.address; }

  // That of the input's gradient, which is a new tensor.
  Problem adjoint() const;

  runtime::Key key() const;
};

}  // namespace gems::ops::kron_linear
