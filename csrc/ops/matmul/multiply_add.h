// The work of the matrix products, given tensors: matrices, or batches of them.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/matmul/multiply.h"

namespace gems::ops::matmul {

// out = beta * bias + alpha * a b, for checked arguments. `out` is not empty, and may be the bias.
// That is not read, and may be undefined, where beta is 0. `out` may be fp32 beside 16 bits.
void multiply_add(const runtime::Target& target, at::Tensor out, const at::Tensor& bias,
                  const at::Tensor& a, const at::Tensor& b, const at::Scalar& beta,
                  const at::Scalar& alpha);

// The layers of a 16-bit model make many calls on which gems is at best level, in ever new sizes.
// This spares them the host's time for checks and a price. It takes any tensors.
const char* why_always_cublas(const at::Tensor& a, const at::Tensor& b);

// Why gems::enable leaves any other with PyTorch, or null. `bias` is undefined where it is not
// read, and `out` where it is a new tensor.
const char* why_cublas(const runtime::Target& target, const at::Tensor& out, const at::Tensor& bias,
                       const at::Tensor& a, const at::Tensor& b);

}  // namespace gems::ops::matmul
