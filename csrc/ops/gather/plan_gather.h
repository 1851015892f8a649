// Runs gather on our kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/target.h"

namespace gems::ops::gather {

// The dtype that stands for every element of a size.
c10::ScalarType bits_of(int64_t bytes);

// Copies bits, whatever the dtype and the views' flags. `out` is not empty, and `dim` not negative.
void copy_elements(const runtime::Target& target, const at::Tensor& out, const at::Tensor& source,
                   int64_t dim, const at::Tensor& index);

}  // namespace gems::ops::gather
