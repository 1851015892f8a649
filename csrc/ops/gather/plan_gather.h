// Runs gather on our kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::gather {

// Copies bits, whatever the dtype and the views' flags. `out` is not empty, and `dim` not negative.
void copy_elements(const runtime::Target& target, const at::Tensor& out, const at::Tensor& source,
                   int64_t dim, const at::Tensor& index);

// Why gems::enable leaves it with PyTorch, or null.
const char* why_atens_gather(const runtime::Target& target, const at::Tensor& source, int64_t dim,
                             const at::Tensor& index);

}  // namespace gems::ops::gather
