// addkron for a result in a dtype that the kernels cannot write, which is float8.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::kron {

// As `multiply_add`, with the sum formed in `dtype` a slab at a time. ATen converts each slab, so
// rounding and overflow are those of Tensor.to.
void multiply_add_in_slabs(const runtime::Target& target, const at::Tensor& out,
                           const at::Tensor& self, const at::Tensor& a, const at::Tensor& b,
                           const at::Scalar& beta, const at::Scalar& alpha, at::ScalarType dtype);

}  // namespace gems::ops::kron
