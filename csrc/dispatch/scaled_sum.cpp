#include "dispatch/scaled_sum.h"

#include <ATen/OpMathType.h>

#include "dispatch/scalars.h"

namespace gems::dispatch {
namespace {

bool any_needs_grad(const Terms& terms) {
  return needs_grad(terms.self) || needs_grad(terms.a) || needs_grad(terms.b);
}

at::Tensor differential(const Derivatives& derivatives, const Terms& terms) {
  const bool changes =
      tangent(terms.self).defined() || tangent(terms.a).defined() || tangent(terms.b).defined();
  return changes ? derivatives.differential(terms) : at::Tensor();
}

}  // namespace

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

void record_sum(const char* node_name, const Derivatives& derivatives, const Terms& terms,
                const at::Tensor& result) {
  if (any_needs_grad(terms)) {
    record(node_name, {terms.self, terms.a, terms.b}, result, derivatives.backward(terms));
  }
  set_tangent(result, differential(derivatives, terms));
}

void record_sum_in_place(const char* node_name, const Derivatives& derivatives, const Terms& terms,
                         c10::function_ref<void()> change) {
  const at::Tensor changed = differential(derivatives, terms);  // first: a or b may be self
  if (any_needs_grad(terms)) {
    record_in_place(node_name, {terms.self, terms.a, terms.b}, change, derivatives.backward(terms));
  } else {
    change();
  }
  if (changed.defined()) {
    const at::Tensor old = tangent(terms.self);
    terms.self._set_fw_grad(
        old.defined() ? old.copy_(changed) : changed.to(terms.self.scalar_type()), /*level=*/0,
        /*is_inplace_op=*/true);
  }
}

}  // namespace gems::dispatch
