// The NVIDIA driver, opened on first use so that the library loads where there is none.
#pragma once

#include <cuda.h>

#include <string_view>

namespace gems::runtime {

struct Driver {
  decltype(&cuGetErrorString) get_error_string;
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDeviceGetName) get_device_name;
  decltype(&cuDeviceGetAttribute) get_device_attribute;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuCtxSetCurrent) set_current_context;
  decltype(&cuCtxGetDevice) get_context_device;
  decltype(&cuLibraryLoadData) load_library;
  decltype(&cuLibraryGetKernel) get_kernel;
  decltype(&cuKernelGetFunction) get_function;
  decltype(&cuKernelSetAttribute) set_kernel_attribute;
  decltype(&cuLaunchKernelEx) launch_kernel;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
  int version;  // 12000 is CUDA 12.0

  // Throws unless `result` is success. The message reads "cannot <action> <subject>".
  void check(CUresult result, std::string_view action, std::string_view subject = "") const;
};

const Driver& driver();

}  // namespace gems::runtime
