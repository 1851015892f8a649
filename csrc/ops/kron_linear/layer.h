// kron_linear's checked operands, with their broadcasting and their dtypes settled.
#pragma once

#include "dispatch/saved.h"
#include "ops/kron_linear/problem.h"

namespace gems::ops::kron_linear {

// The result is beta * addend + alpha * kron_linear(...).
struct Sum {
  at::Tensor addend{};  // undefined where it is not read
  at::Scalar beta = 1, alpha = 1;
};

// The result's leading dimensions are `batches`, up to the last in which a factor varies, and then
// the `tokens` of each batch.
class Layer {
 public:
  Layer(const at::Tensor& input, at::TensorList factors);

  Index batches = 1, tokens = 1;
  at::Tensor input;                         // broadcast to those dimensions
  c10::SmallVector<at::Tensor, 4> factors;  // in its dtype; each is a matrix, or one for each batch

  // An operand's gradient in the shape and dtype of `given`, from one for the layer's own operand.
  // That of a factor may be one for each batch even where they share it. Operand 0 is the input.
  at::Tensor gradient_for(size_t operand, const at::Tensor& given, const at::Tensor& own) const;

 private:
  c10::DimVector batch_sizes_;  // with 1 for the dimensions that count as tokens
};

}  // namespace gems::ops::kron_linear
