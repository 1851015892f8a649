// Runs gather's gradient on our kernels. `index` is not empty, and `dim` not negative.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::gather {

// Fills `out`, which is contiguous. Each element is the sum of those in `grad` that point to it.
void scatter_sums(const runtime::Target& target, const at::Tensor& out, const at::Tensor& grad,
                  int64_t dim, const at::Tensor& index);

// Asserts on the device that every index is within [0, size).
void check_indices(const runtime::Target& target, const at::Tensor& index, int64_t size);

// Whether the fp32 scratch of a 16-bit gradient, shaped as `self`, costs more than ATen's 16-bit
// additions do.
bool outgrows_the_cache(const at::Tensor& grad, const at::Tensor& self, int64_t dim,
                        const at::Tensor& index);

}  // namespace gems::ops::gather
