// Where a call runs, and the facts about that device that a plan may use.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace gems::runtime {

struct Target {
  c10::Device device;  // a CPU only while a test's hook stands in for a GPU
  int arch;            // of the cubins that it runs
  int multiprocessors;
  int shared_bytes;  // the most that a block may use
};

// The target for tensors on `device`, or nothing where the call belongs to ATen: on a CPU, and on
// a GPU that this build cannot serve. The latter warns once, or throws under GEMS_STRICT=1.
std::optional<Target> find_target(const char* op, c10::Device device);

// Why this build cannot serve a GPU, and what to do about it. Empty if it can.
std::string why_unserved(c10::DeviceIndex index);

}  // namespace gems::runtime
