// gems::_kron_linear_backward: checks, its own derivatives, and registration.
//
// Each result is linear in the incoming gradient and in the conjugate of every other operand. So
// its derivatives are kron_linear and this same operator, with one operand replaced.
#include "dispatch/operator.h"
#include "ops/kron_linear/chain.h"
#include "ops/kron_linear/fused.h"
#include "ops/kron_linear/kron_linear.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using at::TensorList;
using dispatch::needs_grad;
using dispatch::shape_of;
using dispatch::sum_of;
using dispatch::Tensors;
using Numbers = c10::IntArrayRef;  // of operands

constexpr const char* kName = "gems::_kron_linear_backward";

const auto& handle() {
  static const auto found =
      dispatch::find<Tensors(const Tensor&, const Tensor&, TensorList, Numbers)>(kName);
  return found;
}

void check_call(const Tensor& grad, const Tensor& input, TensorList factors, Numbers wanted) {
  const dispatch::Result result = check(kName, input, factors, std::nullopt);
  TORCH_CHECK(
      grad.sym_sizes() == c10::SymIntArrayRef(result.sizes) && grad.scalar_type() == result.dtype,
      kName, ": expected a ", result.dtype, " gradient of shape ", shape_of(result.sizes),
      ", got a ", grad.scalar_type(), " one of shape ", shape_of(grad));
  const bool rises = std::ranges::adjacent_find(wanted, std::greater_equal()) == wanted.end();
  TORCH_CHECK(
      !wanted.empty() && rises && wanted.front() >= 0 && wanted.back() <= std::ssize(factors),
      kName, ": expected rising numbers of operands up to ", factors.size(), ", got ", wanted);
}

// Empty unless the fused kernel takes the factors' gradients.
Tensors on_chip(const runtime::Target& target, const Tensor& grad, const Tensor& input,
                TensorList factors, Numbers wanted) {
  const auto like = [](const Tensor& x) {
    return dispatch::allocate(x.sym_sizes(), x.scalar_type(), x.device());
  };
  if (factors.size() != 2 || grad.numel() == 0) {
    return {};
  }
  Tensors found(3);
  for (const int64_t operand : wanted.slice(wanted[0] == 0)) {
    found[operand] = like(factors[operand - 1]);
  }
  if (!fused_gradients(target, grad, input, factors, TensorList(found).slice(1))) {
    return {};
  }
  if (wanted[0] == 0) {
    found[0] = like(input);
    compute(target.for_a_new_result(), found[0], grad, each(factors, adjoint), std::nullopt);
  }
  std::erase_if(found, [](const Tensor& x) { return !x.defined(); });
  return found;
}

Tensors backend(const Tensor& grad, const Tensor& input, TensorList factors, Numbers wanted) {
  const c10::Device device =
      dispatch::common_device(kName, dispatch::tensors_among(grad, input, factors));
  check_call(grad, input, factors, wanted);
  Tensors results;
  if (device.is_meta()) {
    for (const int64_t operand : wanted) {
      const Tensor& like = operand ? factors[operand - 1] : input;
      results.push_back(dispatch::allocate(like.sym_sizes(), like.scalar_type(), device));
    }
    return results;
  }
  const dispatch::LoggedCall logged(kName, grad, input, factors);
  const c10::DeviceGuard guard(device);
  const dispatch::WithoutAutocast without_autocast;
  const at::AutoDispatchBelowADInplaceOrView below;
  // The gradient of a sum is one value, which the fast variants cannot read.
  const Tensor stored = grad.stride(-1) == 0 ? grad.contiguous() : grad;
  if (const auto target = runtime::find_target(kName, device)) {
    results = on_chip(*target, stored, input, factors, wanted);
  }
  return results.empty() ? chain_gradients(stored, input, factors, wanted) : results;
}

// Adds the gradients that are `wanted`, but for operand `changed`'s, with `change` in its place.
void add_gradients(Tensors& sums, const Tensor& grad, Tensors operands, size_t changed,
                   const Tensor& change, std::vector<bool> wanted) {
  if (change.defined()) {
    operands[changed] = change;
    wanted[changed] = false;
    const Tensors terms = gradients(grad, operands, wanted);
    std::ranges::transform(sums, terms, sums.begin(), sum_of);
  }
}

// The node's inputs and saved tensors are the incoming gradient and then the operands.
Tensors second_order(const Tensors& cotangents, const dispatch::Saved& saved) {
  const Tensors operands(saved.tensors.begin() + 1, saved.tensors.end());
  const std::vector<bool> wanted(saved.wanted.begin() + 1, saved.wanted.end());
  Tensors changes(operands.size()), results(operands.size());
  for (size_t i = 0; i < cotangents.size(); ++i) {
    const size_t operand = saved.scalars[i].toLong();
    changes[operand] = cotangents[i];
    add_gradients(results, saved.tensors[0], operands, operand, cotangents[i], wanted);
  }
  results.insert(results.begin(), saved.wanted[0] ? differential(operands, changes) : Tensor());
  return results;
}

Tensors autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& input,
                 TensorList factors, Numbers numbers) {
  const Tensors results = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return handle().redispatch(keys & c10::after_autograd_keyset, grad, input, factors, numbers);
  }();
  const Tensors operands = operands_of(input, factors), all = operands_of(grad, operands);
  if (std::ranges::any_of(all, needs_grad)) {
    dispatch::record("GemsKronLinearBackwardBackward", second_order, all, results, all, {},
                     std::vector<at::Scalar>(numbers.begin(), numbers.end()));
  }
  if (std::ranges::any_of(each(all, dispatch::tangent), &Tensor::defined)) {
    const Tensors primals = each(operands, dispatch::primal);
    std::vector<bool> wanted(operands.size());
    for (const int64_t operand : numbers) {
      wanted[operand] = true;
    }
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

}  // namespace

Tensors gradients(const Tensor& grad, TensorList operands, const std::vector<bool>& wanted) {
  c10::DimVector numbers;
  for (size_t i = 0; grad.defined() && i < wanted.size(); ++i) {
    if (wanted[i]) {
      numbers.push_back(i);
    }
  }
  Tensors results(operands.size());
  if (!numbers.empty()) {
    const Tensors found = handle().call(grad, operands[0], operands.slice(1), numbers);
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
  dispatch::register_backends(library, kName, TORCH_FN(backend));
  library.impl(kName, c10::DispatchKey::Autograd, TORCH_FN(autograd));
  for (const auto key : {c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched}) {
    library.impl(kName, key, TORCH_FN(chain_gradients));
  }
}

}  // namespace gems::ops::kron_linear
