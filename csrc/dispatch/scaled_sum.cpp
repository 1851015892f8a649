#include "dispatch/scaled_sum.h"

#include <ATen/OpMathType.h>

#include "dispatch/scalars.h"

namespace gems::dispatch {

at::Tensor self_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta) {
  const int64_t missing = grad.dim() - std::ssize(sizes);
  c10::DimVector summed;
  for (int64_t d = 0; d < grad.dim(); ++d) {
    if ((d < missing || is_single(sizes[d - missing])) && !is_single(grad.sym_size(d))) {
      summed.push_back(d);
    }
  }
  const at::ScalarType wide = at::toOpMathType(grad.scalar_type());
  const at::Tensor sums = summed.empty() ? grad : grad.sum(summed, /*keepdim=*/true, wide);
  return scaled(sums, beta).reshape_symint(sizes);
}

c10::SmallVector<at::Tensor, 4> inputs_to_record(c10::ArrayRef<const at::Tensor*> tensors) {
  c10::SmallVector<at::Tensor, 4> inputs;
  if (std::ranges::any_of(tensors, [](const at::Tensor* x) { return needs_grad(*x); })) {
    for (const at::Tensor* tensor : tensors) {
      inputs.push_back(*tensor);
    }
  }
  return inputs;
}

bool any_has_a_tangent(c10::ArrayRef<const at::Tensor*> tensors) {
  return std::ranges::any_of(tensors, [](const at::Tensor* x) { return tangent(*x).defined(); });
}

void overwrite_tangent(const at::Tensor& self, const at::Tensor& changed) {
  if (changed.defined()) {
    const at::Tensor old = tangent(self);
    self._set_fw_grad(old.defined() ? old.copy_(changed) : changed.to(self.scalar_type()),
                      /*level=*/0, /*is_inplace_op=*/true);
  }
}

}  // namespace gems::dispatch
