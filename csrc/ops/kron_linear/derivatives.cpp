// The derivatives of kron_linear and addkron_linear.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/util/accumulate.h>

#include "dispatch/autocast.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/matmul/gradient.h"

namespace gems::ops::kron_linear {
namespace {

using at::Scalar;
using at::Tensor;
using at::TensorList;
using dispatch::needs_grad;
using dispatch::scaled;
using dispatch::tangent;
using dispatch::Tensors;
using Sizes = c10::SymIntArrayRef;

Tensor addend_gradient(const Tensor& grad, Sizes sizes, const Scalar& beta) {
  // A shard may not reshape.
  if (sizes.size() > 1 || at::isTensorSubclassLike(grad)) {
    return dispatch::self_gradient(grad, sizes, beta);
  }
  const Tensor rows = grad.reshape(
      {1, c10::multiply_integers(grad.sizes().slice(0, grad.dim() - 1)), grad.size(-1)});
  return matmul::bias_gradient(rows, sizes, beta);
}

// The engine sums it over the dimensions along which the input was broadcast.
Tensor gradient_of_the_input(const Tensor& grad, TensorList factors, bool of_a_vector,
                             const Scalar& alpha) {
  const dispatch::KeepDtype despite_autocast(grad);
  const Tensor tokens = of_a_vector ? grad.unsqueeze(-2) : grad;
  const Tensors adjoints = each(factors, [](const Tensor& factor) { return factor.mH(); });
  return dispatch::is_one(alpha)
             ? gems::kron_linear(tokens, adjoints)
             : gems::addkron_linear(grad.new_zeros({}), tokens, adjoints, 0, alpha);
}

// The node's inputs are the addend and then the operands.
Tensors formula(const Tensors& grads, const dispatch::Wanted& inputs_wanted, Tensors operands,
                const std::vector<Sizes>& sizes, Sizes addend_sizes, const Scalar& beta,
                const Scalar& alpha) {
  const Tensor& grad = grads[0];
  const dispatch::Wanted wanted(inputs_wanted.begin() + 1, inputs_wanted.end());
  Tensors results(operands.size());
  if (std::any_of(wanted.begin() + 1, wanted.end(), std::identity())) {
    for (size_t i = 1; i < operands.size(); ++i) {
      // A factor that was not saved is the only one wanted, and only its shape matters.
      operands[i] = operands[i].defined() ? operands[i] : grad.new_zeros_symint(sizes[i]);
    }
    // Scaled first, since the sums may fit fp16 only then.
    results = gradients(scaled(grad, alpha.conj()), operands, wanted);
  } else if (wanted[0]) {
    const bool of_a_vector = sizes[0].size() == 1 && grad.dim() > 1;
    results[0] =
        gradient_of_the_input(grad, TensorList(operands).slice(1), of_a_vector, alpha.conj());
  }
  results.insert(results.begin(),
                 inputs_wanted[0] ? addend_gradient(grad, addend_sizes, beta.conj()) : Tensor());
  return results;
}

dispatch::Backward backward(const Terms& terms) {
  const Tensors operands = operands_of(terms.input, terms.factors);
  const auto differentiated = std::ranges::count_if(operands, needs_grad);
  Tensors kept;
  std::vector<Sizes> sizes;
  for (const Tensor& operand : operands) {
    // Each operand is read by the gradient of every other.
    kept.push_back(dispatch::only_if(differentiated > needs_grad(operand), operand));
    sizes.push_back(operand.sym_sizes());
  }
  return dispatch::save<formula>(std::move(kept), sizes,
                                 terms.self.defined() ? terms.self.sym_sizes() : Sizes(),
                                 terms.beta, terms.alpha);
}

Tensor sum_differential(const Terms& terms) {
  const Tensors operands = operands_of(terms.input, terms.factors);
  const Tensor by_operands =
      scaled(differential(each(operands, dispatch::primal), each(operands, tangent)), terms.alpha);
  const Tensor change = tangent(terms.self);
  if (!change.defined()) {
    return by_operands;
  }
  const Tensor by_self = scaled(change, terms.beta).to(terms.input.scalar_type());
  // A copy, since the result's tangent may be changed in place.
  return by_operands.defined()
             ? by_operands.add(by_self)
             : by_self.expand_symint(result_sizes("gems::kron_linear", terms.input, terms.factors))
                   .clone();
}

}  // namespace

const dispatch::DerivativesOf<Terms> kDerivatives{backward, sum_differential};

Tensor differential(TensorList operands, TensorList changes) {
  Tensor sum;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (changes[i].defined()) {
      Tensors changed = operands.vec();
      changed[i] = changes[i];
      const dispatch::KeepDtype despite_autocast(changed[0]);
      sum = dispatch::sum_of(sum, gems::kron_linear(changed[0], TensorList(changed).slice(1)));
    }
  }
  return sum;
}

}  // namespace gems::ops::kron_linear
