// Forms a Kronecker product's gradients on our kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kron/layout.h"
#include "ops/reduction.h"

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

// A gradient whose sums are in parts. Its elements lie at the third strides of `dims`.
struct Unfinished {
  runtime::Pointer gradient;
  const runtime::Dims& dims;
  const SplitSums& sums;
};

// Adds up the parts of two gradients in one launch, or in none if neither was split.
void finish(const runtime::Target& target, const Unfinished& x, const Unfinished& y);

}  // namespace gems::ops::kron
