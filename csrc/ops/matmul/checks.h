// The checks of mm, addmm, bmm and baddbmm. `rank` is that of their operands, and `dtype` is the
// result's: the operands', or else the caller's `out_dtype`.
#pragma once

#include "dispatch/result.h"
#include "dispatch/scaled_sum.h"

namespace gems::ops::matmul {

dispatch::Result check_product(const char* op, int64_t rank, const at::Tensor& a,
                               const at::Tensor& b, at::ScalarType dtype);

dispatch::Result check_sum(const char* op, int64_t rank, const dispatch::Terms& terms,
                           at::ScalarType dtype);

}  // namespace gems::ops::matmul
