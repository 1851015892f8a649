// Runs gather's gradient on our kernels. `index` is not empty, and `dim` not negative.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::gather {

// Fills `out`, which is contiguous. Each element is the sum of those in `grad` that point to it.
void scatter_sums(const runtime::Target& target, const at::Tensor& out, const at::Tensor& grad,
                  int64_t dim, const at::Tensor& index);

// Why gems::enable leaves it with PyTorch, or null. `sizes` are the result's.
const char* why_atens_scatter(const runtime::Target& target, c10::IntArrayRef sizes,
                              const at::Tensor& grad, int64_t dim, const at::Tensor& index);

// Asserts on the device that every index is within [0, size).
void check_indices(const runtime::Target& target, const at::Tensor& index, int64_t size);

}  // namespace gems::ops::gather
