#include "dispatch/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>

namespace gems::dispatch {
namespace {

bool is_inexact(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat ||
         dtype == at::kDouble || dtype == at::kComplexFloat || dtype == at::kComplexDouble;
}

bool is_plain_integer(at::ScalarType dtype) {
  return dtype == at::kBool || dtype == at::kByte || dtype == at::kChar || dtype == at::kShort ||
         dtype == at::kInt || dtype == at::kLong;
}

}  // namespace

std::string shape_of(c10::SymIntArrayRef sizes) {
  return c10::str("(", c10::Join(", ", sizes), ")");
}

void check_defined(const char* op, c10::ArrayRef<const at::Tensor*> tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    TORCH_CHECK(tensors[i]->defined(), op, ": expected a tensor, got None for tensor argument ",
                i + 1);
  }
}

c10::Device common_device(const char* op, c10::ArrayRef<const at::Tensor*> tensors) {
  check_defined(op, tensors);
  const c10::Device device = tensors.front()->device();
  for (const at::Tensor* tensor : tensors) {
    TORCH_CHECK(tensor->device() == device, op, ": expected all tensors on one device, got ",
                device, " and ", tensor->device());
    TORCH_CHECK(device.is_meta() || tensor->numel() == 0 || tensor->storage().data(), op,
                ": the storage of a tensor of shape ", shape_of(*tensor), " has been freed");
  }
  return device;
}

void check_inexact(const char* op, at::ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(is_inexact(dtype), op, ": not implemented for dtype ", dtype,
                              "; it takes float16, bfloat16, float32, float64, complex64 and "
                              "complex128");
}

void check_arithmetic(const char* op, at::ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(is_inexact(dtype) || is_plain_integer(dtype), op,
                              ": not implemented for dtype ", dtype);
}

at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType dtype, c10::Device device) {
  if (!device.is_cuda()) {
    return at::empty_symint(sizes, at::TensorOptions(dtype).device(device));
  }
  // What at::empty ends in, without two trips through the dispatcher on the way.
  return at::detail::empty_generic(
      C10_AS_INTARRAYREF_SLOW(sizes), at::detail::getCUDAHooks().getCUDADeviceAllocator(),
      c10::DispatchKeySet(c10::DispatchKey::CUDA), dtype, std::nullopt);
}

}  // namespace gems::dispatch
