// What kron_linear and its backward operator offer to each other.
//
// The result is linear in each of its operands: number 0, the input, and then the factors.
#pragma once

#include "dispatch/autograd.h"
#include "dispatch/result.h"
#include "runtime/target.h"

namespace gems::ops::kron_linear {

dispatch::Result check(const char* op, const at::Tensor& input, at::TensorList factors,
                       const std::optional<at::Tensor>& bias);

// `out` is not empty.
void compute(const runtime::Target& target, const at::Tensor& out, const at::Tensor& input,
             at::TensorList factors, const std::optional<at::Tensor>& bias);

// The sum of kron_linear with each operand in turn replaced by its change, where that is defined.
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

inline at::Tensor adjoint(const at::Tensor& matrix) { return matrix.mH(); }

}  // namespace gems::ops::kron_linear
