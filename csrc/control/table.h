// What the Python module needs beyond the public API. libgems.so exports only that API, so the
// module reaches the rest through this table, whose address the operator gems::_control returns.
#pragma once

#include "runtime/launch_record.h"
#include "runtime/profile_record.h"

namespace gems::control {

struct Table {
  // runtime/hooks.h
  void (*set_hook)(runtime::Hook hook, int multiprocessors, int arch, int shared_bytes, int warps,
                   int programs);
  void (*force)(const std::string& symbol, int programs_per_sm);
  void (*force_candidate)(const std::string& label);
  void (*force_profile)(const std::string& text, const runtime::Facts& gpu);
  // runtime/trace.h
  runtime::Choices (*list_candidates)(const std::function<void()>& call);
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
  // What prices the GPU's calls, and the architecture of its cubins. An index of -1 is the
  // stand-in.
  runtime::ProfileRecord (*profile)(int device_index);
  int (*arch)(int device_index);
  // Empty if this build serves the GPU.
  std::string (*why_unserved)(int device_index);
  // gems::preload, without torch's types. An index of -1 is the current GPU.
  void (*preload)(int device_index);
};

}  // namespace gems::control
