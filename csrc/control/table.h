// What the Python module needs beyond the public API. libgems.so exports only that API, so the
// module reaches the rest through this table, whose address the operator gems::_control returns.
#pragma once

#include "runtime/launch_record.h"

namespace gems::control {

struct Table {
  // runtime/hooks.h
  void (*set_hook)(runtime::Hook hook, int multiprocessors, int arch, int shared_bytes, int warps,
                   int programs);
  void (*force)(const std::string& symbol, int programs_per_sm);
  // runtime/trace.h
  std::vector<runtime::Launch> (*rehearse)(const std::function<void()>& call);
  // dispatch/enable.h
  std::vector<std::string> (*switches)();
  // runtime/build_info.h and runtime/kernel.h
  std::vector<std::string> (*symbols)(int arch);
  int (*min_driver)();
  std::vector<int> (*archs)();
  const char* (*triton_version)();

  // How many programs of a variant the plans expect one of the GPU's multiprocessors to hold.
  int64_t (*occupancy)(const std::string& symbol, int device_index);
  // Empty if this build serves the GPU.
  std::string (*why_unserved)(int device_index);
  // gems::preload, without torch's types. An index of -1 is the current GPU.
  void (*preload)(int device_index);
};

}  // namespace gems::control
