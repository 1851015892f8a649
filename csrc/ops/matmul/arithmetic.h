// What PyTorch's settings and gems' own allow a matrix product to do.
#pragma once

#include "runtime/arguments.h"

namespace gems::ops::matmul {

enum class Arithmetic {
  kExact,
  kFast,     // fp32 may be two fp16 planes
  kTf32,     // fp32 may be rounded to TF32
  kUnsplit,  // a 16-bit product may not split K, so that a row's sums do not depend on the others
};

// For operands of that dtype, on this thread.
Arithmetic arithmetic_for(c10::ScalarType dtype);

}  // namespace gems::ops::matmul
