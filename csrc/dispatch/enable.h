// The switches behind gems::enable, and the ATen overloads that each one governs.
#pragma once

#include <torch/library.h>

#include <atomic>
#include <string>
#include <vector>

namespace gems::dispatch {

// Puts gems' kernel for one overload in the dispatcher, unless it is there already. The device is
// CUDA, or the CPU while a test's hook stands in for a GPU.
using Installer = void (*)(torch::Library& aten, c10::DeviceType device);

// The switch named `op`, which calls `install` before it is turned on. Nothing is ever
// uninstalled, since removing a kernel crashes the threads that are inside it.
const std::atomic<bool>& add_to_switch(const std::string& op, Installer install);

// The names that gems::enable takes.
std::vector<std::string> switch_names();

}  // namespace gems::dispatch
