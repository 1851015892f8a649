// The derivatives of bmm and baddbmm. They are written with those operators, so every order works.
#pragma once

#include "dispatch/scaled_sum.h"

namespace gems::ops::matmul {

extern const dispatch::Derivatives kDerivatives;

// alpha * a b, rounded once.
at::Tensor scaled_product(const at::Tensor& a, const at::Tensor& b, const c10::Scalar& alpha);

// beta times the sum of a 3-D `grad` over the dimensions along which a bias of `sizes` was
// broadcast. The sum is scaled before it is rounded, since it may not fit 16 bits.
at::Tensor bias_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta);

}  // namespace gems::ops::matmul
