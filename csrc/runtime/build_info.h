// Questions about all the variants that were built.
#pragma once

#include <string>

#include "runtime/kernel.h"

namespace gems::runtime {

// Throws if there is none.
const Program& program_named(const std::string& symbol);

// Those built for an architecture, or with 0 for any.
std::vector<std::string> symbols(int arch);

// The oldest driver that loads them all: 12000 is the one for CUDA 12.0.
int min_driver();

}  // namespace gems::runtime
