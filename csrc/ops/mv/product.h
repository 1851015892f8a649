// Forms matrix-vector products on our kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::mv {

// out (M) = matrix (M, K) times vector (K), or the same with a leading batch dimension on all
// three. They have one dtype and any strides, and `out` is not empty. The inputs may be
// conjugate or negative views: the matrix is never copied.
void multiply(const runtime::Target& target, const at::Tensor& out, const at::Tensor& matrix,
              const at::Tensor& vector);

}  // namespace gems::ops::mv
