#include "runtime/driver.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>

namespace gems::runtime {
namespace {

template <class Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  TORCH_CHECK(function, "the NVIDIA driver lacks ", name,
              "; update the driver to one for CUDA 12.0 or newer (r525 on)");
}

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  TORCH_CHECK(library, "cannot open the NVIDIA driver: ", dlerror(), "; install it");
  Driver api{};
  find(library, "cuGetErrorString", api.get_error_string);
  find(library, "cuDeviceGet", api.get_device);
  find(library, "cuDeviceGetName", api.get_device_name);
  find(library, "cuDeviceGetAttribute", api.get_device_attribute);
  find(library, "cuDevicePrimaryCtxRetain", api.retain_primary_context);
  find(library, "cuCtxSetCurrent", api.set_current_context);
  find(library, "cuCtxGetDevice", api.get_context_device);
  find(library, "cuLibraryLoadData", api.load_library);
  find(library, "cuLibraryGetKernel", api.get_kernel);
  find(library, "cuKernelGetFunction", api.get_function);
  find(library, "cuKernelSetAttribute", api.set_kernel_attribute);
  find(library, "cuLaunchKernelEx", api.launch_kernel);
  find(library, "cuTensorMapEncodeTiled", api.encode_tensor_map);

  decltype(&cuInit) initialise;
  decltype(&cuDriverGetVersion) get_version;
  find(library, "cuInit", initialise);
  find(library, "cuDriverGetVersion", get_version);
  api.check(initialise(0), "initialise the NVIDIA driver");
  api.check(get_version(&api.version), "read the NVIDIA driver's version");
  return api;
}

}  // namespace

void Driver::check(CUresult result, std::string_view action, std::string_view subject) const {
  if (C10_LIKELY(result == CUDA_SUCCESS)) {
    return;
  }
  const char* reason = nullptr;
  get_error_string(result, &reason);
  TORCH_CHECK(false, "gems: cannot ", action, subject.empty() ? "" : " ", subject, ": CUDA error ",
              static_cast<int>(result), ", ", reason ? reason : "unknown");
}

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

}  // namespace gems::runtime
