#include "dispatch/replaced.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>

namespace gems::dispatch {

bool ReplacedKernel::try_call(c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  if (removed_.load(std::memory_order_relaxed)) {
    return false;
  }
  try {
    kernel_.callBoxed(kernel_.opHandle(), keys, &stack);
    return true;
  } catch (const c10::Error& error) {
    // torch has no other way to ask whether the kernel is still registered.
    if (!error.msg().starts_with("SafeKernelFunction has been invalidated")) {
      throw;
    }
    removed_ = true;
    return false;
  }
}

// gems does not link torch's CUDA library, so at::cuda::f is looked up by the name of at::cpu::f.
// A kernel from any other namespace serves every backend.
void* atens_own_kernel(void* on_cpu, c10::DispatchKey key) {
  constexpr std::string_view kCpu = "_ZN2at3cpu", kCuda = "_ZN2at4cuda";
  Dl_info found{};
  TORCH_INTERNAL_ASSERT(dladdr(on_cpu, &found) && found.dli_sname);
  std::string name = found.dli_sname;
  if (key == c10::DispatchKey::CPU || !name.starts_with(kCpu)) {
    return on_cpu;
  }
  name.replace(0, kCpu.size(), kCuda);
  const char* file = at::detail::getCUDAHooks().hasROCM() ? "libtorch_hip.so" : "libtorch_cuda.so";
  void* library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
  void* kernel = library ? dlsym(library, name.c_str()) : nullptr;
  TORCH_CHECK(kernel, "gems::enable: the kernel that gems replaced has been removed, and ", file,
              " has no ", c10::demangle(name.c_str()), " to take its place");
  return kernel;
}

}  // namespace gems::dispatch
