// The derivatives of the matrix products. They are written with those operators, so every order
// works.
#pragma once

#include "dispatch/scaled_sum.h"

namespace gems::ops::matmul {

extern const dispatch::Derivatives kDerivatives;
// For a call with that `out_dtype`.
const dispatch::Derivatives& derivatives_into(at::ScalarType dtype);

// alpha * a b, rounded once.
at::Tensor scaled_product(const at::Tensor& a, const at::Tensor& b, const c10::Scalar& alpha);

// beta times the sum of a 2-D or 3-D `grad` over the dimensions along which a bias of `sizes` was
// broadcast. The sum is scaled before it is rounded, since it may not fit 16 bits.
at::Tensor bias_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta);

}  // namespace gems::ops::matmul
