// gems::_kron_linear_backward: checks, its own derivatives, and registration.
//
// Each result is linear in the incoming gradient and in the conjugate of every other operand. So
// its derivatives are kron_linear and this same operator, with one operand replaced.
#include "dispatch/operator.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/kron_linear/multiply.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using at::TensorList;
using dispatch::needs_grad;
using dispatch::shape_of;
using dispatch::sum_of;
using dispatch::Tensors;
using dispatch::Wanted;
using Numbers = c10::IntArrayRef;  // of operands

Tensors those_wanted(const std::optional<runtime::Target>& target, const Tensor& grad,
                     const Tensor& input, TensorList factors, Numbers wanted) {
  Tensors found = differentiate(target, grad, input, factors, marked(wanted, 1 + factors.size()));
  std::erase_if(found, [](const Tensor& x) { return !x.defined(); });
  return found;
}

// Adds the gradients that are `wanted`, but for operand `changed`'s, with `change` in its place.
void add_gradients(Tensors& sums, const Tensor& grad, Tensors operands, size_t changed,
                   const Tensor& change, Wanted wanted) {
  if (change.defined()) {
    operands[changed] = change;
    wanted[changed] = false;
    const Tensors terms = gradients(grad, operands, wanted);
    std::ranges::transform(sums, terms, sums.begin(), sum_of);
  }
}

// The node's inputs are the incoming gradient and then the operands. There is a cotangent for each
// of the operands in `numbers`.
Tensors second_order(const Tensors& cotangents, const Wanted& inputs_wanted, const Tensor& grad,
                     const Tensors& operands, const std::vector<int64_t>& numbers) {
  const Wanted wanted(inputs_wanted.begin() + 1, inputs_wanted.end());
  Tensors changes(operands.size()), results(operands.size());
  for (size_t i = 0; i < cotangents.size(); ++i) {
    changes[numbers[i]] = cotangents[i];
    add_gradients(results, grad, operands, numbers[i], cotangents[i], wanted);
  }
  results.insert(results.begin(),
                 inputs_wanted.front() ? differential(operands, changes) : Tensor());
  return results;
}

struct KronLinearBackward {
  static constexpr const char* name = "gems::_kron_linear_backward";

  static dispatch::Results check(const Tensor& grad, const Tensor& input, TensorList factors,
                                 Numbers wanted) {
    return check_gradients(name, grad, kron_linear::check(name, input, factors), input, factors,
                           wanted);
  }

  static Tensors compute(const runtime::Target& target, const dispatch::Results&,
                         const Tensor& grad, const Tensor& input, TensorList factors,
                         Numbers wanted) {
    return those_wanted(target, grad, input, factors, wanted);
  }

  static Tensors on_aten(const Tensor& grad, const Tensor& input, TensorList factors,
                         Numbers wanted) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return composed(grad, input, factors, wanted);
  }

  static Tensors composed(const Tensor& grad, const Tensor& input, TensorList factors,
                          Numbers wanted) {
    return those_wanted(std::nullopt, grad, input, factors, wanted);
  }

  static Tensors autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& input,
                          TensorList factors, Numbers numbers) {
    const Tensors results =
        dispatch::Operator<KronLinearBackward>::below_autograd(keys, grad, input, factors, numbers);
    const Tensors operands = operands_of(input, factors), all = operands_of(grad, operands);
    if (std::ranges::any_of(all, needs_grad)) {
      dispatch::record("GemsKronLinearBackwardBackward", all, results,
                       dispatch::save<second_order>(grad, operands, numbers.vec()));
    }
    if (std::ranges::any_of(each(all, dispatch::tangent), &Tensor::defined)) {
      const Tensors primals = each(operands, dispatch::primal);
      const Wanted wanted = marked(numbers, operands.size());
      Tensors tangents = gradients(dispatch::tangent(grad), primals, wanted);
      for (size_t i = 0; i < operands.size(); ++i) {
        add_gradients(tangents, dispatch::primal(grad), primals, i, dispatch::tangent(operands[i]),
                      wanted);
      }
      for (size_t i = 0; i < numbers.size(); ++i) {
        dispatch::set_tangent(results[i], tangents[numbers[i]]);
      }
    }
    return results;
  }
};

using Operator = dispatch::Operator<KronLinearBackward>;

}  // namespace

Tensors gradients(const Tensor& grad, TensorList operands, const Wanted& wanted) {
  c10::DimVector numbers;
  for (size_t i = 0; grad.defined() && i < wanted.size(); ++i) {
    if (wanted[i]) {
      numbers.push_back(i);
    }
  }
  Tensors results(operands.size());
  if (!numbers.empty()) {
    const Tensors found = Operator::call(grad, operands[0], operands.slice(1), numbers);
    for (size_t i = 0; i < numbers.size(); ++i) {
      results[numbers[i]] = found[i];
    }
  }
  return results;
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "_kron_linear_backward(Tensor grad, Tensor input, Tensor[] factors, int[] wanted) -> "
      "Tensor[]",
      {at::Tag::pt2_compliant_tag});
  Operator::register_kernels(library);
  library.impl(KronLinearBackward::name, c10::DispatchKey::Autograd,
               TORCH_FN(KronLinearBackward::autograd));
  // The older vmap, behind is_grads_batched, cannot loop over a list of tensors.
  library.impl(KronLinearBackward::name, c10::DispatchKey::Batched,
               TORCH_FN(KronLinearBackward::composed));
}

}  // namespace gems::ops::kron_linear
