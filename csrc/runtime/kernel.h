// What the build generates for each kernel (see triton_src/aot/codegen.py).
#pragma once

#include <c10/util/ArrayRef.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/arguments.h"

namespace gems::runtime {

// How a cubin wants a Descriptor encoded.
struct Box {
  int parameter;                  // its place among the cubin's
  std::array<uint32_t, 3> sizes;  // outermost first
  int swizzle;                    // a CUtensorMapSwizzle
  bool rounds_to_tf32;            // as it loads: the tensor cores would truncate
};

struct Cubin {
  const unsigned char* image;
  int arch;        // 90 is sm_90
  int min_driver;  // 12000 is CUDA 12.0
  int shared_bytes;
  int registers;  // of a thread
  bool waits;     // for the stream's earlier work, so it may be launched before that has finished
  c10::ArrayRef<Box> boxes;

  // Filled in on first use.
  mutable std::atomic<void*> kernel{nullptr};
  mutable std::atomic<uint64_t> ready_devices{0};  // one bit each
};

// What the launcher needs of a variant, whatever its kernel.
struct Program {
  const char* symbol;
  int warps;
  c10::ArrayRef<uint16_t> words;  // which words of the arguments the cubin takes, in order
  c10::ArrayRef<Cubin> cubins;

  const Cubin* cubin_for(int arch) const {
    for (const Cubin& cubin : cubins) {
      if (cubin.arch == arch) {
        return &cubin;
      }
    }
    return nullptr;
  }
};

template <class Kernel>
struct Variant : Program {
  typename Kernel::Config config;  // its constexpr parameters
  bool index32;                    // 32-bit indexing
  bool (*accepts)(const typename Kernel::Args&);
};

}  // namespace gems::runtime

namespace gems::kernels {

c10::ArrayRef<int> built_archs();
const char* triton_version();
// 0, except in a build for tests: the GPU for which its sm_80 code was assembled.
int host_arch();
std::vector<const runtime::Program*> all_programs();

}  // namespace gems::kernels
