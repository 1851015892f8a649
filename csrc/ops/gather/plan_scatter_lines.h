// gather's gradient in shared memory: triton_src/gems_kernels/scatter_lines.py.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/scatter_lines.h"
#include "runtime/plan.h"

namespace gems::ops::gather {

// The cost is in microseconds. With lines split along grid axis 1, the plan needs `sums`.
runtime::Plan<kernels::ScatterLines> plan_lines(const runtime::Target& target,
                                                const at::Tensor& out, const at::Tensor& grad,
                                                int64_t dim, const at::Tensor& index);

}  // namespace gems::ops::gather
