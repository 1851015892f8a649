// The work of bmm and baddbmm, for the backend kernels of other operators.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::matmul {

// out = beta * bias + alpha * a b, for checked arguments. `out` is not empty, and may be the bias.
// That is not read, and may be undefined, where beta is 0.
void multiply_add(const runtime::Target& target, at::Tensor out, const at::Tensor& bias,
                  const at::Tensor& a, const at::Tensor& b, const at::Scalar& beta,
                  const at::Scalar& alpha);

}  // namespace gems::ops::matmul
