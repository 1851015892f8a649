// Reverse- and forward-mode differentiation, recorded the way that ATen's own operators do it.
// torch::autograd::Function would be shorter, but fails under torch.func and has no forward mode.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>

#include "dispatch/saved.h"

namespace gems::dispatch {

inline bool needs_grad(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

// The tensor, or else an undefined one.
inline at::Tensor only_if(bool condition, const at::Tensor& tensor) {
  return condition ? tensor : at::Tensor();
}

// Makes a node the grad_fn of `outputs`.
void record(const char* name, c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs,
            Backward backward);

// The same for an operator that changes `inputs[0]` in place. It runs `change` once the node has
// saved what it needs, and only if autograd allows the change.
void record_in_place(const char* name, c10::ArrayRef<at::Tensor> inputs,
                     c10::function_ref<void()> change, Backward backward);

// Forward mode. A tensor's tangent is undefined where it has none.
inline at::Tensor tangent(const at::Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(0) : at::Tensor();
}
inline at::Tensor primal(const at::Tensor& tensor) {
  return tangent(tensor).defined() ? tensor._fw_primal(0) : tensor;
}
inline void set_tangent(const at::Tensor& output, const at::Tensor& value) {
  if (output.defined() && value.defined()) {
    output._set_fw_grad(value, /*level=*/0, /*is_inplace_op=*/false);
  }
}

// a + b, where an undefined tensor is zero.
inline at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a.add(b);
}

}  // namespace gems::dispatch
