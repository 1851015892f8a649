// gems::_kron_backward: checks, its own gradient, and registration.
//
// With the gradient seen as a matrix G of a's elements by b's, it gives alpha G conj(b) and
// alpha G^T conj(a).
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/accumulate.h>

#include "dispatch/operator.h"
#include "dispatch/scalars.h"
#include "ops/kron/backward.h"
#include "ops/kron/kron.h"

namespace gems::ops::kron {
namespace {

using dispatch::needs_grad;
using dispatch::primal;
using dispatch::shape_of;
using dispatch::tangent;
using dispatch::Tensors;
using MaybeTensor = std::optional<at::Tensor>;
using Pair = std::tuple<at::Tensor, at::Tensor>;
using Sizes = c10::SymIntArrayRef;

constexpr const char* kName = "gems::_kron_backward";

const auto& handle() {
  static const auto found =
      dispatch::find<Pair(const at::Tensor&, const MaybeTensor&, const MaybeTensor&, Sizes, Sizes,
                          const at::Scalar&)>(kName);
  return found;
}

void check_factor(const at::Tensor& factor, Sizes sizes, const at::Tensor& grad) {
  for (const c10::SymInt& size : sizes) {
    TORCH_SYM_CHECK(size.sym_ge(0), kName, ": negative size in ", shape_of(sizes));
  }
  if (factor.defined()) {
    TORCH_CHECK(factor.sym_sizes() == sizes, kName, ": expected a factor of shape ",
                shape_of(sizes), ", got ", shape_of(factor));
    TORCH_CHECK(c10::canCast(factor.scalar_type(), grad.scalar_type()), kName,
                ": a factor of dtype ", factor.scalar_type(), " cannot have a gradient of dtype ",
                grad.scalar_type());
  }
}

void differentiate_on_aten(const at::Tensor& grad, const Side& a, const Side& b,
                           const at::Scalar& alpha) {
  const dispatch::WithoutAutocast guard;
  const at::Tensor matrix =
      separate_factors(grad, a.factor(), b.factor())
          .reshape({c10::multiply_integers(a.sizes), c10::multiply_integers(b.sizes)});
  const at::ScalarType wide = at::toOpMathType(grad.scalar_type());
  const auto sum = [&](const at::Tensor& terms, const Side& own, const Side& other) {
    if (own.gradient.defined()) {
      const at::Tensor products = terms.mul(other.value.flatten().conj());
      own.gradient.view(-1).copy_(dispatch::scaled(products.sum(1, false, wide), alpha));
    }
  };
  sum(matrix, a, b);
  sum(matrix.t(), b, a);
}

Pair compute(const at::Tensor& grad, const MaybeTensor& self, const MaybeTensor& other,
             Sizes a_sizes, Sizes b_sizes, const at::Scalar& alpha) {
  const at::Tensor a = self.value_or(at::Tensor()), b = other.value_or(at::Tensor());
  const c10::Device device = dispatch::common_device(kName, {&grad, &a, &b});
  const at::ScalarType dtype = grad.scalar_type();
  dispatch::check_inexact(kName, dtype);
  dispatch::check_coefficient(kName, "alpha", alpha, dtype);
  check_factor(a, a_sizes, grad);
  check_factor(b, b_sizes, grad);
  TORCH_CHECK(grad.sym_sizes() == Sizes(product_sizes(kName, a_sizes, b_sizes)), kName,
              ": a gradient of shape ", shape_of(grad), " does not suit factors of shapes ",
              shape_of(a_sizes), " and ", shape_of(b_sizes));

  const c10::DeviceGuard guard(device);
  const at::Tensor a_grad = b.defined() ? dispatch::allocate(a_sizes, dtype, device) : at::Tensor();
  const at::Tensor b_grad = a.defined() ? dispatch::allocate(b_sizes, dtype, device) : at::Tensor();
  if (device.is_meta() || (!a.defined() && !b.defined())) {
    return {a_grad, b_grad};
  }
  const dispatch::LoggedCall logged(kName, grad, a, b);
  if (grad.numel() == 0) {
    return {a_grad.defined() ? a_grad.zero_() : a_grad, b_grad.defined() ? b_grad.zero_() : b_grad};
  }
  const auto cast = [&](const at::Tensor& factor) {
    return !factor.defined() || factor.scalar_type() == dtype ? factor : factor.to(dtype);
  };
  const Side a_side{C10_AS_INTARRAYREF_SLOW(a_sizes), cast(a), a_grad};
  const Side b_side{C10_AS_INTARRAYREF_SLOW(b_sizes), cast(b), b_grad};
  if (const auto target = runtime::find_target(kName, device)) {
    differentiate(*target, grad, a_side, b_side, dispatch::coefficient(alpha));
  } else {
    differentiate_on_aten(grad, a_side, b_side, alpha);
  }
  return {a_grad, b_grad};
}

// For cotangents u and v of the two results, G's is conj(alpha) (kron(u, b) + kron(a, v)), and the
// factors' are this same operator with u and v in the factors' places.
Tensors second_order(const Tensors& cotangents, const dispatch::Saved& saved) {
  const at::Tensor &u = cotangents[0], &v = cotangents[1];
  const at::Tensor &grad = saved.tensors[0], &a = saved.tensors[1], &b = saved.tensors[2];
  const at::Scalar& alpha = saved.scalars[0];
  Tensors results =
      gradients(grad, saved.wanted[2] ? u : at::Tensor(), saved.wanted[1] ? v : at::Tensor(),
                saved.sizes[0], saved.sizes[1], alpha);
  results.insert(results.begin(),
                 saved.wanted[0] ? differential(a, u, b, v, alpha.conj()) : at::Tensor());
  return results;
}

Pair autograd(c10::DispatchKeySet keys, const at::Tensor& grad, const MaybeTensor& self,
              const MaybeTensor& other, Sizes a_sizes, Sizes b_sizes, const at::Scalar& alpha) {
  const at::Tensor a = self.value_or(at::Tensor()), b = other.value_or(at::Tensor()), none;
  at::Tensor a_grad, b_grad;
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    std::tie(a_grad, b_grad) = handle().redispatch(keys & c10::after_autograd_keyset, grad, self,
                                                   other, a_sizes, b_sizes, alpha);
  }
  const bool for_grad = needs_grad(grad), for_factors = needs_grad(a) || needs_grad(b);
  if (for_grad || for_factors) {
    dispatch::record("GemsKronBackwardBackward", second_order, {grad, a, b}, {a_grad, b_grad},
                     {for_factors ? grad : none, for_grad ? a : none, for_grad ? b : none},
                     {a_sizes, b_sizes}, alpha);
  }
  if (tangent(grad).defined() || tangent(a).defined() || tangent(b).defined()) {
    const Tensors by_grad = gradients(tangent(grad), primal(a), primal(b), a_sizes, b_sizes, alpha);
    const Tensors by_factors =
        gradients(primal(grad), tangent(a), tangent(b), a_sizes, b_sizes, alpha);
    dispatch::set_tangent(a_grad, dispatch::sum_of(by_grad[0], by_factors[0]));
    dispatch::set_tangent(b_grad, dispatch::sum_of(by_grad[1], by_factors[1]));
  }
  return {a_grad, b_grad};
}

}  // namespace

Tensors gradients(const at::Tensor& grad, const at::Tensor& a, const at::Tensor& b, Sizes a_sizes,
                  Sizes b_sizes, const at::Scalar& alpha) {
  if (!grad.defined() || (!a.defined() && !b.defined())) {
    return Tensors(2);
  }
  const auto given = [](const at::Tensor& x) {
    return x.defined() ? MaybeTensor(x) : std::nullopt;
  };
  auto [a_grad, b_grad] = handle().call(grad, given(a), given(b), a_sizes, b_sizes, alpha);
  return {std::move(a_grad), std::move(b_grad)};
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "_kron_backward(Tensor grad, Tensor? self, Tensor? other, SymInt[] self_sizes, "
      "SymInt[] other_sizes, *, Scalar alpha=1) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  dispatch::register_backends(library, kName, TORCH_FN(compute));
  library.impl("_kron_backward", c10::DispatchKey::Autograd, TORCH_FN(autograd));
}

}  // namespace gems::ops::kron
