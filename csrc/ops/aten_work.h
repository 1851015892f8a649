// For pricing PyTorch's own kernels, which are known only from the outside.
#pragma once

#include <string>

#include "runtime/plan.h"

namespace gems::ops {

// As part of a name in a profile. fp16 and bf16 are alike to every kernel.
inline std::string kind_of(c10::ScalarType dtype) {
  return c10::str(c10::isComplexType(dtype) ? "c" : "", 8 * c10::elementSize(dtype));
}

// An elementwise kernel over `count` elements, each of which it locates among `rank` dimensions.
inline runtime::Work aten_elementwise(const runtime::Target& target, runtime::Work totals,
                                      runtime::Index count, size_t rank) {
  constexpr runtime::Index kBlock = 512, kOccupancy = 12;
  totals.operations = runtime::locating(count, rank);
  return runtime::scheduled(target, totals, runtime::ceil_div(count, kBlock), 1, kOccupancy);
}

}  // namespace gems::ops
