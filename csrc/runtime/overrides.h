// The runtime's view of the switches in control.h. All are off unless a test or tool sets them.
#pragma once

#include <c10/util/ArrayRef.h>

#include <optional>

#include "runtime/kernel.h"
#include "runtime/target.h"

namespace gems::runtime {

std::optional<Target> emulated_target();
const Program* forced_program();
int forced_programs_per_sm();

// Reports a launch to whoever is listening. True if that was all there is to do.
bool intercept(const Target& target, const Program& program, std::array<Index, 2> grid,
               const void* args, size_t bytes);

}  // namespace gems::runtime
