// gems::kron_linear: checks, gradient, autocast and registration.
#include "ops/kron_linear/kron_linear.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include "dispatch/autocast.h"
#include "gems/gems.h"
#include "ops/kron/kron.h"
#include "ops/kron_linear/chain.h"
#include "ops/kron_linear/plan_fused.h"
#include "ops/matmul/gradient.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using at::TensorList;
using dispatch::needs_grad;
using dispatch::shape_of;
using dispatch::tangent;
using dispatch::Tensors;
using MaybeTensor = std::optional<Tensor>;
using Sizes = c10::SymIntArrayRef;

std::string shapes_of(TensorList factors) {
  std::vector<std::string> shapes;
  for (const Tensor& factor : factors) {
    shapes.push_back(shape_of(factor));
  }
  return c10::Join(", ", shapes);
}

// The result's sizes.
c10::SymDimVector check_shapes(const char* op, const Tensor& input, TensorList factors,
                               const MaybeTensor& bias) {
  TORCH_CHECK(!factors.empty(), op, ": expected at least one factor for an input of shape ",
              shape_of(input), ", got an empty list");
  c10::SymDimVector weight{1, 1};
  for (const Tensor& factor : factors) {
    TORCH_CHECK(factor.dim() == 2, op, ": expected 2-D factors, got shapes ", shapes_of(factors));
    weight = kron::product_sizes(op, weight, factor.sym_sizes());
  }
  TORCH_CHECK(input.dim() > 0, op, ": expected an input with a last dimension of ", weight[1],
              ", got shape ()");
  TORCH_SYM_CHECK(input.sym_size(-1).sym_eq(weight[1]), op, ": size mismatch, an input of shape ",
                  shape_of(input), " does not end in ", weight[1],
                  ", the product of the widths of factors ", shapes_of(factors));
  if (bias && bias->defined()) {
    TORCH_CHECK(bias->dim() <= 1 && at::is_expandable_to(bias->sym_sizes(), {weight[0]}), op,
                ": expected a bias of shape (", weight[0], ") or of one element for factors ",
                shapes_of(factors), ", got ", shape_of(*bias));
  }
  c10::SymDimVector sizes(input.sym_sizes());
  sizes.back() = weight[0];
  return sizes;
}

// vmap hides whether autocast is on. A call on empty tensors of the same dtypes finds out.
void check_mapped_dtypes(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
  const auto empty_vector = [](const Tensor& x) { return at::empty({0}, x.options()); };
  const auto empty_matrix = [](const Tensor& x) { return at::empty({0, 0}, x.options()); };
  gems::kron_linear(empty_vector(input), each(factors, empty_matrix),
                    bias && bias->defined() ? empty_vector(*bias) : MaybeTensor());
}

// The node's inputs are the operands and then the bias.
Tensors formula(const Tensors& grads, const dispatch::Wanted& inputs_wanted, Tensors operands,
                const std::vector<Sizes>& sizes, Sizes bias_sizes) {
  const Tensor& grad = grads[0];
  const dispatch::Wanted wanted(inputs_wanted.begin(), inputs_wanted.end() - 1);
  const bool bias_wanted = inputs_wanted.back();
  Tensors results(operands.size());
  if (std::any_of(wanted.begin() + 1, wanted.end(), std::identity())) {
    for (size_t i = 1; i < operands.size(); ++i) {
      // A factor that was not saved is the only one wanted, and only its shape matters.
      operands[i] = operands[i].defined() ? operands[i] : grad.new_zeros_symint(sizes[i]);
    }
    results = gradients(grad, operands, wanted);
  } else if (wanted[0]) {
    const dispatch::KeepDtype despite_autocast(grad);
    results[0] = gems::kron_linear(grad, each(TensorList(operands).slice(1), adjoint));
  }
  results.emplace_back();
  if (bias_wanted && at::isTensorSubclassLike(grad)) {
    results.back() = grad.sum_to_size_symint(bias_sizes);  // a shard may not reshape
  } else if (bias_wanted) {
    const Tensor rows = grad.reshape(
        {1, c10::multiply_integers(grad.sizes().slice(0, grad.dim() - 1)), grad.size(-1)});
    results.back() = matmul::bias_gradient(rows, bias_sizes, 1);
  }
  return results;
}

void record(const Tensors& operands, const Tensor& bias, const Tensor& result) {
  const auto differentiated = std::ranges::count_if(operands, needs_grad);
  Tensors inputs = operands, kept;
  inputs.push_back(bias);
  std::vector<Sizes> sizes;
  for (const Tensor& operand : operands) {
    // Each operand is read by the gradient of every other.
    kept.push_back(dispatch::only_if(differentiated > needs_grad(operand), operand));
    sizes.push_back(operand.sym_sizes());
  }
  dispatch::record(
      "GemsKronLinearBackward", inputs, result,
      dispatch::save<formula>(std::move(kept), sizes, bias.defined() ? bias.sym_sizes() : Sizes()));
}

struct KronLinear {
  static constexpr const char* name = "gems::kron_linear";
  static constexpr bool casts_to_out = false;

  static dispatch::Result check(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
    return kron_linear::check(name, input, factors, bias);
  }

  static constexpr auto run = compute;

  static Tensor on_aten(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
    return chain(input, factors, bias);
  }

  // Under vmap, mapped tokens are only more tokens, which a rule in Python folds in. Otherwise vmap
  // sees through the chain.
  static Tensor mapped(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
    static const auto of_tokens = dispatch::find<decltype(on_aten)>("gems::_kron_linear_of_tokens");
    check_shapes(name, input, factors, bias);
    const auto is_mapped = [](const Tensor* tensor) {
      return tensor->key_set().has(c10::DispatchKey::FuncTorchBatched);
    };
    if (std::ranges::none_of(dispatch::tensors_among(factors, bias), is_mapped)) {
      return of_tokens.call(input, factors, bias);
    }
    check_mapped_dtypes(input, factors, bias);
    return chain(input, factors, bias);
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& input, TensorList factors,
                         const MaybeTensor& maybe_bias) {
    const Tensor result =
        dispatch::Operator<KronLinear>::below_autograd(keys, input, factors, maybe_bias);
    const Tensor bias = maybe_bias.value_or(Tensor());
    const Tensors operands = operands_of(input, factors);
    if (std::ranges::any_of(operands, needs_grad) || needs_grad(bias)) {
      record(operands, bias, result);
    }
    const Tensor by_operands =
        differential(each(operands, dispatch::primal), each(operands, tangent));
    const Tensor by_bias = tangent(bias);
    // A copy, since the result's tangent may be changed in place.
    dispatch::set_tangent(result, by_bias.defined() && !by_operands.defined()
                                      ? by_bias.expand_symint(result.sym_sizes()).clone()
                                      : dispatch::sum_of(by_operands, by_bias));
    return result;
  }
};

}  // namespace

dispatch::Result check(const char* op, const Tensor& input, TensorList factors,
                       const MaybeTensor& bias) {
  c10::SymDimVector sizes = check_shapes(op, input, factors, bias);
  for (const Tensor* tensor : dispatch::tensors_among(factors, bias)) {
    TORCH_CHECK(tensor->scalar_type() == input.scalar_type(), op, ": expected one dtype, got a ",
                input.scalar_type(), " input and a ", tensor->scalar_type(),
                tensor->dim() == 2 ? " factor" : " bias");
  }
  dispatch::check_inexact(op, input.scalar_type());
  return kron::checked_result(op, std::move(sizes), input.scalar_type());
}

void compute(const runtime::Target& target, const Tensor& out, const Tensor& input,
             TensorList factors, const MaybeTensor& bias) {
  if (!out.is_contiguous()) {
    const Tensor staged = dispatch::allocate(out.sym_sizes(), out.scalar_type(), out.device());
    compute(target, staged, input, factors, bias);
    out.copy_(staged);
  } else if (!fused(target, out, input, factors, bias.value_or(Tensor()))) {
    const dispatch::WithoutAutocast guard;
    const at::AutoDispatchBelowADInplaceOrView below;
    chain(input, factors, bias, out);
  }
}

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

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("kron_linear(Tensor input, Tensor[] factors, Tensor? bias=None) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "kron_linear.out(Tensor input, Tensor[] factors, Tensor? bias=None, *, Tensor(a!) out) -> "
      "Tensor(a!)");
  dispatch::Operator<KronLinear>::register_kernels(library);
  library.impl("kron_linear", c10::DispatchKey::Autograd, TORCH_FN(KronLinear::autograd));
  dispatch::register_autocast<KronLinear, at::kCUDA, at::kCPU>(library);

  library.impl("kron_linear", c10::DispatchKey::FuncTorchBatched, TORCH_FN(KronLinear::mapped));
  library.def("_kron_linear_of_tokens(Tensor input, Tensor[] factors, Tensor? bias) -> Tensor");
  library.impl("_kron_linear_of_tokens", c10::DispatchKey::CompositeImplicitAutograd,
               TORCH_FN(gems::kron_linear));
  // The older vmap, behind is_grads_batched, cannot loop over a list of tensors.
  library.impl("kron_linear", c10::DispatchKey::Batched, TORCH_FN(KronLinear::on_aten));

  // For the FLOP formulas.
  library.def("_kron_linear_order(SymInt[] rows, SymInt[] columns) -> int[]", chain_order);
}

}  // namespace gems::ops::kron_linear

namespace gems {

at::Tensor kron_linear(const at::Tensor& input, at::TensorList factors,
                       const std::optional<at::Tensor>& bias) {
  return dispatch::Operator<ops::kron_linear::KronLinear>::call(input, factors, bias);
}

at::Tensor& kron_linear_out(at::Tensor& out, const at::Tensor& input, at::TensorList factors,
                            const std::optional<at::Tensor>& bias) {
  return dispatch::Operator<ops::kron_linear::KronLinear>::call_out(out, input, factors, bias);
}

}  // namespace gems
