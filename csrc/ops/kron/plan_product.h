// Chooses between the two kernels that form Kronecker products: gems_kernels/kron.py.
#pragma once

#include <optional>

#include "ops/kron/layout.h"
#include "runtime/target.h"

namespace gems::ops::kron {

// The result is beta * values + alpha * product. `values` may be null.
struct Addend {
  runtime::Pointer values;
  runtime::Scalar alpha, beta;
};

struct Problem {
  Layout layout;  // which fits the kernels
  runtime::Pointer out;
  std::array<runtime::Pointer, 2> factors;
  Index element_bytes;
  std::optional<Addend> addend{};
};

void run(const runtime::Target& target, const Problem& problem);

}  // namespace gems::ops::kron
