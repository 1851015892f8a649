// The forms that follow from an overload with coefficients, such as beta and alpha.
#pragma once

#include <torch/library.h>

#include <string>

namespace gems::dispatch {

// Defines `<name>.Tensor`, `<name>.Tensor_out` or the like, whose coefficients are 0-dim tensors.
// It reads them, and calls the overload.
void derive_tensor_overload(torch::Library& library, const std::string& overload);

// Defines what gems/_tracing.py puts in a compiler's graph in the overload's place:
//
// - `_late_<name>` also takes a tensor `late_x` for each Scalar `x`, which it reads as it runs.
// - `_void_<name>`, of an in-place operator, returns nothing, so Inductor can keep it in place.
//   Nor does such an operator's late form.
void derive_traced_forms(torch::Library& library, const std::string& overload);

}  // namespace gems::dispatch
