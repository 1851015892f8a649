#include "dispatch/scaled_sum.h"

#include <ATen/OpMathType.h>

#include "dispatch/scalars.h"

namespace gems::dispatch {
namespace {

bool any_needs_grad(const Terms& terms) {
  return needs_grad(terms.self) || needs_grad(terms.a) || needs_grad(terms.b);
}

// What the formula reads.
struct Kept {
  std::array<at::Tensor, 2> tensors;
  std::array<c10::SymIntArrayRef, 3> sizes;
  std::array<c10::Scalar, 4> scalars;

  Kept(const Derivatives& derivatives, const Terms& terms)
      : tensors{needs_grad(terms.b) ? terms.a : at::Tensor(),
                needs_grad(terms.a) ? terms.b : at::Tensor()},
        sizes{terms.self.defined() ? terms.self.sym_sizes() : c10::SymIntArrayRef(),
              terms.a.sym_sizes(), terms.b.sym_sizes()} {
    const auto [first, second] = derivatives.notes(terms);
    scalars = {terms.beta, terms.alpha, first, second};
  }
};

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
    const Kept kept(derivatives, terms);
    record(node_name, derivatives.formula, {terms.self, terms.a, terms.b}, result, kept.tensors,
           kept.sizes, kept.scalars);
  }
  set_tangent(result, differential(derivatives, terms));
}

void record_sum_in_place(const char* node_name, const Derivatives& derivatives, const Terms& terms,
                         c10::function_ref<void()> change) {
  const at::Tensor changed = differential(derivatives, terms);  // first: a or b may be self
  if (any_needs_grad(terms)) {
    const Kept kept(derivatives, terms);
    record_in_place(node_name, derivatives.formula, {terms.self, terms.a, terms.b}, change,
                    kept.tensors, kept.sizes, kept.scalars);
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
