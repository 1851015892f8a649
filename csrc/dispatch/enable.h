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

// While one lives, this thread's calls stay with ATen whatever the switches say. A call that gems
// has handed over needs that: priced anew with other strides, it could come back without end.
class [[nodiscard]] Unrouted {
 public:
  Unrouted() { ++count_; }
  Unrouted(const Unrouted&) = delete;
  Unrouted& operator=(const Unrouted&) = delete;
  ~Unrouted() { --count_; }

  static bool holds() { return count_ > 0; }

 private:
  static inline thread_local int count_ = 0;
};

// The names that gems::enable takes.
std::vector<std::string> switch_names();

}  // namespace gems::dispatch
