// Chooses among all the candidates for kron_linear and for its gradients, and runs the cheapest.
// The arguments have been checked.
#pragma once

#include "ops/kron_linear/layer.h"
#include "runtime/candidate.h"

namespace gems::ops::kron_linear {

// `out` is not empty, and may be the sum's addend.
void multiply(const runtime::Target& target, const at::Tensor& out, const at::Tensor& input,
              at::TensorList factors, const Sum& sum);

// The same where there is no target, for a result of those sizes.
at::Tensor multiply_on_aten(c10::IntArrayRef sizes, const at::Tensor& input, at::TensorList factors,
                            const Sum& sum);

// The gradients of the input and then the factors, or undefined where they are not `wanted`.
dispatch::Tensors differentiate(const std::optional<runtime::Target>& target,
                                const at::Tensor& grad, const at::Tensor& input,
                                at::TensorList factors, const dispatch::Wanted& wanted);

// Each adds to a candidate what its namesake would do. Some factor's gradient is wanted.
void price_multiply(const runtime::Target& target, runtime::Candidate& candidate,
                    const Problem& problem);
void price_differentiate(const runtime::Target& target, runtime::Candidate& candidate,
                         const Problem& problem, const dispatch::Wanted& wanted);

}  // namespace gems::ops::kron_linear
