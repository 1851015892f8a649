// gems::_lokr_linear and gems::_lokr_linear_backward: checks, derivatives and registration.
//
// They make a training step one call each way. Whatever else is asked of them, such as forward
// mode, vmap or a second derivative, goes to their composed forms.
#include <ATen/ExpandUtils.h>
#include <c10/util/accumulate.h>

#include "dispatch/autocast.h"
#include "ops/kron/kron.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/lokr/layer.h"

namespace gems::ops::lokr {
namespace {

using at::Tensor;
using at::TensorList;
using dispatch::needs_grad;
using dispatch::shape_of;
using dispatch::Tensors;
using dispatch::Wanted;
using MaybeTensor = std::optional<Tensor>;
using Numbers = c10::IntArrayRef;  // of operands

Tensor or_undefined(const MaybeTensor& tensor) { return tensor.value_or(Tensor()); }

c10::SymDimVector factor_sizes(const char* op, const Tensor& input, TensorList parts) {
  TORCH_CHECK(parts.size() == 1 || parts.size() == 2, op,
              ": expected a factor of one matrix or two, got ", parts.size());
  for (const Tensor& part : parts) {
    TORCH_CHECK(part.dim() == 2, op, ": expected matrices, got shape ", shape_of(part));
    dispatch::check_inexact(op, part.scalar_type());
    TORCH_CHECK(part.is_complex() == input.is_complex(), op, ": got a ", input.scalar_type(),
                " input and a ", part.scalar_type(), " factor");
  }
  if (parts.size() == 2) {
    TORCH_SYM_CHECK(parts[0].sym_size(1).sym_eq(parts[1].sym_size(0)), op, ": matrices of shapes ",
                    shape_of(parts[0]), " and ", shape_of(parts[1]), " cannot be multiplied");
  }
  return {parts.front().sym_size(0), parts.back().sym_size(1)};
}

void check_dtype(const char* op, const Tensor& input, const Tensor& other, const char* role) {
  TORCH_CHECK(other.scalar_type() == input.scalar_type(), op, ": expected one dtype, got a ",
              input.scalar_type(), " input and a ", other.scalar_type(), " ", role);
}

dispatch::Result check_layer(const char* op, const Tensor& input, const Tensor& weight,
                             const Adapter& adapter) {
  dispatch::check_inexact(op, input.scalar_type());
  const c10::SymDimVector own = kron::product_sizes(op, factor_sizes(op, input, adapter.first),
                                                    factor_sizes(op, input, adapter.second));
  TORCH_CHECK(input.dim() > 0 && input.sym_size(-1) == own[1], op, ": an input of shape ",
              shape_of(input), " does not fit an adapter of shape ", shape_of(own));
  if (weight.defined()) {
    TORCH_CHECK(weight.sym_sizes() == c10::SymIntArrayRef(own), op, ": a weight of shape ",
                shape_of(weight), " does not fit an adapter of shape ", shape_of(own));
    check_dtype(op, input, weight, "weight");
  }
  c10::SymDimVector sizes(input.sym_sizes());
  sizes.back() = own[0];
  return kron::checked_result(op, std::move(sizes), input.scalar_type());
}

struct LokrLinearBackward {
  static constexpr const char* name = "gems::_lokr_linear_backward";

  static dispatch::Results check(const Tensor& grad, const Tensor& input, const MaybeTensor& weight,
                                 TensorList first, TensorList second, double scale,
                                 Numbers wanted) {
    const Adapter adapter{first, second, scale};
    return kron_linear::check_gradients(name, grad,
                                        check_layer(name, input, or_undefined(weight), adapter),
                                        input, adapter.parameters(), wanted);
  }

  static Tensors compute(const runtime::Target& target, const dispatch::Results& results,
                         const Tensor& grad, const Tensor& input, const MaybeTensor& weight,
                         TensorList first, TensorList second, double scale, Numbers numbers) {
    const Adapter adapter{first, second, scale};
    if (!suits_kernels(input, adapter)) {
      return on_aten(grad, input, weight, first, second, scale, numbers);
    }
    const Tensors all =
        differentiate(target, grad, input, or_undefined(weight), adapter,
                      kron_linear::marked(numbers, 1 + first.size() + second.size()));
    Tensors found;
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Tensor& own = all[numbers[i]];
      found.push_back(own.scalar_type() == results[i].dtype ? own : own.to(results[i].dtype));
    }
    return found;
  }

  static Tensors on_aten(const Tensor& grad, const Tensor& input, const MaybeTensor& weight,
                         TensorList first, TensorList second, double scale, Numbers numbers) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return composed(grad, input, weight, first, second, scale, numbers);
  }

  static Tensors composed(const Tensor& grad, const Tensor& input, const MaybeTensor& weight,
                          TensorList first, TensorList second, double scale, Numbers numbers) {
    check(grad, input, weight, first, second, scale, numbers);
    Tensors found =
        composed_gradients(grad, input, or_undefined(weight), {first, second, scale},
                           kron_linear::marked(numbers, 1 + first.size() + second.size()));
    std::erase_if(found, [](const Tensor& x) { return !x.defined(); });
    return found;
  }

  static constexpr auto batched = composed;

  static Tensors autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& input,
                          const MaybeTensor& weight, TensorList first, TensorList second,
                          double scale, Numbers numbers) {
    const auto all = dispatch::tensors_among(grad, input, weight, first, second);
    if (dispatch::any_has_a_tangent(all) || !dispatch::inputs_to_record(all).empty()) {
      return composed(grad, input, weight, first, second, scale, numbers);
    }
    return dispatch::Operator<LokrLinearBackward>::below_autograd(keys, grad, input, weight, first,
                                                                  second, scale, numbers);
  }
};

struct LokrLinear {
  static constexpr const char* name = "gems::_lokr_linear";

  static dispatch::Result check(const Tensor& input, const MaybeTensor& weight,
                                const MaybeTensor& addend, TensorList first, TensorList second,
                                double scale) {
    const dispatch::Result result =
        check_layer(name, input, or_undefined(weight), {first, second, scale});
    if (addend && addend->defined()) {
      TORCH_CHECK(at::is_expandable_to(addend->sym_sizes(), c10::SymIntArrayRef(result.sizes)),
                  name, ": an addend of shape ", shape_of(*addend), " does not broadcast to ",
                  shape_of(result.sizes));
      check_dtype(name, input, *addend, "addend");
    }
    return result;
  }

  static Tensor compute(const runtime::Target& target, const dispatch::Result& result,
                        const Tensor& input, const MaybeTensor& weight, const MaybeTensor& addend,
                        TensorList first, TensorList second, double scale) {
    const Adapter adapter{first, second, scale};
    return suits_kernels(input, adapter)
               ? multiply(target, C10_AS_INTARRAYREF_SLOW(result.sizes), input,
                          or_undefined(weight), or_undefined(addend), adapter)
               : on_aten(input, weight, addend, first, second, scale);
  }

  static Tensor on_aten(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& addend,
                        TensorList first, TensorList second, double scale) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return composed(input, weight, addend, first, second, scale);
  }

  static Tensor composed(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& addend,
                         TensorList first, TensorList second, double scale) {
    check(input, weight, addend, first, second, scale);
    return lokr::composed(input, or_undefined(weight), or_undefined(addend),
                          {first, second, scale});
  }

  // vmap comes before autocast, which has yet to reconcile the dtypes.
  static Tensor batched(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& addend,
                        TensorList first, TensorList second, double scale) {
    const c10::DeviceType device = input.is_cuda() ? at::kCUDA : at::kCPU;
    const at::ScalarType dtype = at::autocast::get_autocast_dtype(device);
    const auto cast = [&](const auto& x) {
      return at::autocast::is_autocast_enabled(device) ? at::autocast::cached_cast(dtype, x, device)
                                                       : x;
    };
    return composed(cast(input), cast(weight), cast(addend), first, second, scale);
  }

  // The parameters keep their dtype, since they are cast as the factors are formed.
  template <c10::DeviceType kDevice>
  static Tensor autocast(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& addend,
                         TensorList first, TensorList second, double scale) {
    const dispatch::BelowAutocast<kDevice> below;
    return dispatch::Operator<LokrLinear>::call(below.cast(input), below.cast(weight),
                                                below.cast(addend), first, second, scale);
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& input, const MaybeTensor& weight,
                         const MaybeTensor& addend, TensorList first, TensorList second,
                         double scale);
};

Tensors adjoints(const Tensors& parts) {
  Tensors turned = kron_linear::each(parts, [](const Tensor& part) { return part.mH(); });
  std::ranges::reverse(turned);
  return turned;
}

// The node's inputs are the weight, the addend, and then the operands.
Tensors formula(const Tensors& grads, const Wanted& wanted, const Tensor& input,
                const Tensor& weight, const Tensors& first, const Tensors& second,
                const c10::Scalar& scale) {
  constexpr size_t kWeight = 0, kAddend = 1, kInput = 2;
  const Tensor& grad = grads[0];
  const dispatch::KeepDtype despite_autocast(grad);
  Tensors results(wanted.size());
  c10::DimVector numbers;
  for (size_t i = kInput; i < wanted.size(); ++i) {
    if (wanted[i]) {
      numbers.push_back(i - kInput);
    }
  }
  if (!numbers.empty() && numbers.back() > 0) {
    const Tensors found = dispatch::Operator<LokrLinearBackward>::call(
        grad, input, dispatch::given(weight), first, second, scale.toDouble(), numbers);
    for (size_t i = 0; i < numbers.size(); ++i) {
      results[kInput + numbers[i]] = found[i];
    }
  } else if (wanted[kInput]) {
    results[kInput] = dispatch::Operator<LokrLinear>::call(
        grad, weight.defined() ? MaybeTensor(weight.mH()) : std::nullopt, std::nullopt,
        adjoints(first), adjoints(second), scale.toDouble());
  }
  if (wanted[kWeight]) {
    const c10::SymInt tokens = c10::multiply_integers(grad.sym_sizes().slice(0, grad.dim() - 1));
    const auto as_matrix = [&](const Tensor& x) {
      return x.reshape_symint({tokens, x.sym_size(-1)});
    };
    results[kWeight] = as_matrix(grad).t().mm(as_matrix(input).conj());
  }
  results[kAddend] = dispatch::only_if(wanted[kAddend], grad);  // which the engine sums
  return results;
}

Tensor LokrLinear::autograd(c10::DispatchKeySet keys, const Tensor& input,
                            const MaybeTensor& given_weight, const MaybeTensor& given_addend,
                            TensorList first, TensorList second, double scale) {
  const Tensor weight = or_undefined(given_weight), addend = or_undefined(given_addend);
  const auto all = dispatch::tensors_among(weight, addend, input, first, second);
  if (dispatch::any_has_a_tangent(all)) {
    return composed(input, given_weight, given_addend, first, second, scale);
  }
  const Tensor result = dispatch::Operator<LokrLinear>::below_autograd(
      keys, input, given_weight, given_addend, first, second, scale);
  if (const auto inputs = dispatch::inputs_to_record(all); !inputs.empty()) {
    const bool is_read = needs_grad(weight) || std::ranges::any_of(first, needs_grad) ||
                         std::ranges::any_of(second, needs_grad);
    dispatch::record("GemsLokrLinearBackward", inputs, result,
                     dispatch::save<formula>(dispatch::only_if(is_read, input),
                                             dispatch::only_if(needs_grad(input), weight),
                                             first.vec(), second.vec(), scale));
  }
  return result;
}

template <class Op>
void register_operator(torch::Library& library) {
  dispatch::Operator<Op>::register_kernels(library);
  library.impl(Op::name, c10::DispatchKey::Autograd, TORCH_FN(Op::autograd));
  for (const auto key : {c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::Batched}) {
    library.impl(Op::name, key, TORCH_FN(Op::batched));
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "_lokr_linear(Tensor input, Tensor? weight, Tensor? addend, Tensor[] first, Tensor[] second, "
      "float scale) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "_lokr_linear_backward(Tensor grad, Tensor input, Tensor? weight, Tensor[] first, "
      "Tensor[] second, float scale, int[] wanted) -> Tensor[]",
      {at::Tag::pt2_compliant_tag});
  register_operator<LokrLinear>(library);
  register_operator<LokrLinearBackward>(library);
  library.impl(LokrLinear::name, c10::DispatchKey::AutocastCUDA, &LokrLinear::autocast<at::kCUDA>);
  library.impl(LokrLinear::name, c10::DispatchKey::AutocastCPU, &LokrLinear::autocast<at::kCPU>);
}

}  // namespace gems::ops::lokr
