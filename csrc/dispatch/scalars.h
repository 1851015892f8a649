// The coefficients beta and alpha: their checks, and the form in which kernels take them.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/arguments.h"

namespace gems::dispatch {

// Throws unless `value` can be applied to tensors of the dtype.
void check_coefficient(const char* op, const char* name, const at::Scalar& value,
                       at::ScalarType dtype);

// For tensors of an inexact dtype.
runtime::Scalar coefficient(const at::Scalar& value, bool negated = false);

// In the type that it is applied in, as in PyTorch.
bool is_zero(const at::Scalar& value, at::ScalarType dtype);

inline bool is_one(const at::Scalar& value) {
  return !value.isSymbolic() && value.toComplexDouble() == 1.0;
}

// A complex infinity would not survive a multiplication by 1.
at::Tensor scaled(const at::Tensor& tensor, const at::Scalar& factor);

}  // namespace gems::dispatch
