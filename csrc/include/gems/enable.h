// The switch that routes ATen's own operators to gems' kernels: at::kron, at::outer, at::mv,
// at::mm, at::addmm, at::bmm, at::baddbmm and at::gather on CUDA tensors, with their `_out` and
// in-place forms. It holds for the whole process, and may be thrown while other threads compute.
#pragma once

#include <string>
#include <vector>

#include "gems/export.h"

namespace gems {

// Routes all the operators.
GEMS_API void enable();
// Routes those named, such as {"kron", "bmm"}, and no others. An unknown name throws
// c10::ValueError, and changes nothing.
GEMS_API void enable(const std::vector<std::string>& only);
GEMS_API void disable();

// The names of the operators that are routed, in alphabetical order.
GEMS_API std::vector<std::string> enabled();

// Calls `enable`, and on destruction restores the state that it found.
class [[nodiscard]] EnableGuard {
 public:
  EnableGuard() { enable(); }
  explicit EnableGuard(const std::vector<std::string>& only) { enable(only); }
  EnableGuard(const EnableGuard&) = delete;
  EnableGuard& operator=(const EnableGuard&) = delete;
  ~EnableGuard() { enable(found_); }

 private:
  std::vector<std::string> found_ = enabled();
};

}  // namespace gems
