// Chooses among the candidates for a Kronecker product: gems_kernels/kron.py.
#pragma once

#include <optional>

#include "ops/kron/layout.h"
#include "runtime/choice.h"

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

// Whether gems::enable should take it, where autograd will want so many factors' `gradients`.
bool is_priced_below_aten(const runtime::Target& target, const Problem& problem, int gradients);

}  // namespace gems::ops::kron
