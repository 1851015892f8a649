// Plans and launches the kernel for a Kronecker product's gradients: gems_kernels/kron_backward.py.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kron/layout.h"
#include "runtime/target.h"

namespace gems::ops::kron {

// One factor's side of the backward pass. All tensors have the incoming gradient's dtype.
struct Side {
  c10::IntArrayRef sizes;
  at::Tensor value;     // undefined if the other factor's gradient is not wanted
  at::Tensor gradient;  // contiguous, to be written; undefined if it is not wanted

  Factor factor() const { return {sizes, value.defined() ? value.strides() : c10::IntArrayRef()}; }
};

// `grad` is not empty. Both gradients are multiplied by `alpha` before they are rounded.
void differentiate(const runtime::Target& target, const at::Tensor& grad, const Side& a,
                   const Side& b, runtime::Scalar alpha);

// The same for batches of matrices, with one product for each index of the first dimension.
void differentiate_batches(const runtime::Target& target, const at::Tensor& grad, const Side& a,
                           const Side& b);

}  // namespace gems::ops::kron
