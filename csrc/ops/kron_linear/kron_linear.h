// What kron_linear, addkron_linear and their backward operator offer to one another.
//
// The product is linear in each of its operands: number 0, the input, and then the factors.
#pragma once

#include "dispatch/result.h"
#include "dispatch/scaled_sum.h"

namespace gems::ops::kron_linear {

// The checks on the product's operands: on their shapes alone, or all of them.
c10::SymDimVector result_sizes(const char* op, const at::Tensor& input, at::TensorList factors);
dispatch::Result check(const char* op, const at::Tensor& input, at::TensorList factors);

// Throws unless a tensor in that role, such as "factor", may have its dtype beside the input's.
void check_dtype(const char* op, const at::Tensor& input, const at::Tensor& other,
                 const char* role);

// For a backward operator: checks `grad` against the forward result, and the numbers of the
// operands that are `wanted`.
dispatch::Results check_gradients(const char* op, const at::Tensor& grad,
                                  const dispatch::Result& forward, const at::Tensor& input,
                                  at::TensorList factors, c10::IntArrayRef wanted);

inline dispatch::Wanted marked(c10::IntArrayRef numbers, size_t operands) {
  dispatch::Wanted wanted(operands);
  for (const int64_t operand : numbers) {
    wanted[operand] = true;
  }
  return wanted;
}

// beta * self + alpha * kron_linear(input, factors), where `self` may be undefined.
struct Terms {
  using Second = at::TensorList;

  const at::Tensor &self, &input;
  at::TensorList factors;
  const c10::Scalar &beta, &alpha;

  auto tensors() const { return dispatch::tensors_among(self, input, factors); }
};

extern const dispatch::DerivativesOf<Terms> kDerivatives;

// The sum of the product with each operand in turn replaced by its change, where that is defined.
at::Tensor differential(at::TensorList operands, at::TensorList changes);

// gems::_kron_linear_backward: each operand's gradient, or undefined where it is not wanted.
dispatch::Tensors gradients(const at::Tensor& grad, at::TensorList operands,
                            const dispatch::Wanted& wanted);

// The input, then the factors.
inline dispatch::Tensors operands_of(const at::Tensor& input, at::TensorList factors) {
  dispatch::Tensors operands{input};
  operands.insert(operands.end(), factors.begin(), factors.end());
  return operands;
}

inline dispatch::Tensors each(at::TensorList tensors, at::Tensor (*function)(const at::Tensor&)) {
  dispatch::Tensors results;
  std::ranges::transform(tensors, std::back_inserter(results), function);
  return results;
}

}  // namespace gems::ops::kron_linear
