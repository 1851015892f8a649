// Small things that every operator does with its tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace gems::dispatch {

// Sizes as Python prints a shape, for messages: (3, 4).
std::string shape_of(c10::SymIntArrayRef sizes);
inline std::string shape_of(const at::Tensor& tensor) { return shape_of(tensor.sym_sizes()); }

// The tensors among an operator's arguments, those in lists too, in order.
template <class... Args>
c10::SmallVector<const at::Tensor*, 8> tensors_among(const Args&... args) {
  c10::SmallVector<const at::Tensor*, 8> found;
  const auto add = [&]<class Arg>(const Arg& arg) {
    if constexpr (std::is_same_v<Arg, at::Tensor>) {
      found.push_back(&arg);
    } else if constexpr (std::is_same_v<Arg, at::TensorList>) {
      for (const at::Tensor& each : arg) {
        found.push_back(&each);
      }
    } else if constexpr (std::is_same_v<Arg, std::optional<at::Tensor>>) {
      if (arg && arg->defined()) {
        found.push_back(&*arg);
      }
    }
  };
  (add(args), ...);
  return found;
}

// An optional argument, which is absent where the tensor is undefined.
inline std::optional<at::Tensor> given(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

// Whether a size is known to be 1. Asking puts no guard on a symbolic size that cannot be.
inline bool is_single(const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(1)); }

// Python's None arrives as an undefined tensor.
void check_defined(const char* op, c10::ArrayRef<const at::Tensor*> tensors);

// The device of the first tensor. Throws if one is undefined, is elsewhere, or has had its memory
// freed, as offloading does.
c10::Device common_device(const char* op, c10::ArrayRef<const at::Tensor*> tensors);

// Throws NotImplementedError unless the dtype is fp16, bf16, fp32, fp64, complex64 or complex128.
void check_inexact(const char* op, at::ScalarType dtype);
// The same, but also allows bool, uint8 and the signed integers.
void check_arithmetic(const char* op, at::ScalarType dtype);

// Calls `function`, adding the operator's name to what ATen throws: out of memory, or an `out`
// that cannot be resized.
template <class Function>
decltype(auto) on_behalf_of(const char* op, Function function) {
  try {
    return function();
  } catch (c10::Error& error) {
    error.add_context(c10::str("in ", op));
    throw;
  }
}

// A new contiguous tensor. `device` must be the current one.
at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType dtype, c10::Device device);

}  // namespace gems::dispatch
