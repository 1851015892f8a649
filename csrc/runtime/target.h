// Where a call runs, and the facts about that device that a plan may use.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace gems::runtime {

class Profile;

// What the programs on one multiprocessor share.
struct Capacity {
  int warps, programs, registers, shared_bytes;
  int reserved_bytes;  // of that shared memory, by the driver, for each program
};

struct Target {
  c10::Device device;  // a CPU only while a test's hook stands in for a GPU
  int arch;            // of the cubins that it runs
  int multiprocessors;
  int shared_bytes;  // the most that a block may use
  Capacity capacity;
  const Profile* profile;
  // May PyTorch's own kernels win a choice?
  bool may_hand_over = false;
  // Is this a step of another operator? Then they may too, and get no margin.
  bool is_a_step = false;
  // Does scratch count for more than time?
  bool short_of_memory = false;
  // Programmatic dependent launch: may the stream's next kernel start before this call has written?
  // Not if it writes a caller's tensor, which another library's kernel may read before its wait.
  bool may_launch_dependents = false;

  Target for_a_new_result() const {
    Target copy = *this;
    copy.may_launch_dependents = true;
    return copy;
  }

  Target beside_aten() const {
    Target copy = *this;
    copy.may_hand_over = true;
    return copy;
  }

  Target for_a_step() const {
    Target copy = *this;
    copy.is_a_step = true;
    return copy;
  }
};

// The target for tensors on `device`, or nothing where the call belongs to ATen: on a CPU, and on
// a GPU that this build cannot serve. The latter warns once, or throws under GEMS_STRICT=1.
std::optional<Target> find_target(const char* op, c10::Device device);

// Of the PTX that an architecture's cubins are assembled from, as in triton_src/aot/archs.py.
constexpr int ptx_arch(int arch) { return arch == 90 ? 90 : 80; }

// What this build makes of a GPU: a target, or why there is none and what to do about it.
struct Gpu {
  std::optional<Target> target;
  std::string why_unserved;
};

const Gpu& gpu(c10::DeviceIndex index);

}  // namespace gems::runtime
