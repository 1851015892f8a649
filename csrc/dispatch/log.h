// GEMS_LOG: one line on stderr for each distinct call.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

namespace gems::dispatch {

// GEMS_LOG is read when the library loads, and again by this.
void read_log_setting();

// Lives as long as a call, then prints it with what was launched or left to ATen meanwhile. A call
// inside another is part of that one's line.
class LoggedCall {
 public:
  template <class... Args>
  explicit LoggedCall(const char* op, const Args&... args) {
    if (C10_UNLIKELY(wanted_.load(std::memory_order_relaxed))) {
      open(op, {describe(args)...});
    }
  }
  ~LoggedCall() {
    if (C10_UNLIKELY(entry_)) {
      close();
    }
  }

 private:
  friend void read_log_setting();

  struct Entry {
    std::string call;
    std::vector<std::string> steps;
    int exceptions;
  };

  static std::string describe(const at::Tensor& tensor);
  static std::string describe(at::TensorList tensors);
  static std::string describe(const std::optional<at::Tensor>& tensor) {
    return describe(tensor.value_or(at::Tensor()));
  }
  static std::string describe(int64_t dim) { return "dim=" + std::to_string(dim); }
  // A coefficient that changed at each step would make every call distinct.
  template <class Other>
  static std::string describe(const Other&) {
    return {};
  }

  void open(const char* op, std::vector<std::string> arguments);
  void close() noexcept;

  static std::atomic<bool> wanted_;
  std::unique_ptr<Entry> entry_;
};

}  // namespace gems::dispatch
