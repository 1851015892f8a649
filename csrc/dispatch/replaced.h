// Where a call goes when gems::enable hands it back.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>

namespace gems::dispatch {

// The kernel that an operator had before gems registered over it. That may be another library's
// override, which its owner can remove at any time, as torch.backends.python_native does.
class ReplacedKernel {
 public:
  ReplacedKernel(const c10::OperatorHandle& op, c10::DispatchKey key)
      : kernel_(op.getComputedKernelForDispatchKey(key)) {}

  // False, with nothing run, once the kernel has been removed.
  bool try_call(c10::DispatchKeySet keys, torch::jit::Stack& stack);

 private:
  const c10::SafeKernelFunction kernel_;
  std::atomic<bool> removed_{false};
};

// ATen's own kernel under the CPU or CUDA key, given the CPU's. The dispatcher cannot supply it: it
// shows only the newest kernel, which is gems' or one that calls gems'.
void* atens_own_kernel(void* on_cpu, c10::DispatchKey key);

}  // namespace gems::dispatch
