// gems::_kron_backward: checks, its own gradient, and registration.
//
// With the gradient seen as a matrix G of a's elements by b's, it gives alpha G conj(b) and
// alpha G^T conj(a).
#include <ATen/OpMathType.h>
#include <c10/util/accumulate.h>

#include "dispatch/derived.h"
#include "dispatch/operator.h"
#include "dispatch/scalars.h"
#include "ops/kron/gradients.h"
#include "ops/kron/kron.h"
#include "ops/kron/plan_gradients.h"

namespace gems::ops::kron {
namespace {

using at::Scalar;
using at::Tensor;
using dispatch::needs_grad;
using dispatch::only_if;
using dispatch::primal;
using dispatch::shape_of;
using dispatch::tangent;
using dispatch::TensorPair;
using dispatch::Tensors;
using MaybeTensor = std::optional<Tensor>;
using Sizes = c10::SymIntArrayRef;

void differentiate_on_aten(const Tensor& grad, const Side& a, const Side& b, const Scalar& alpha) {
  const Tensor matrix =
      separate_factors(grad, a.factor(), b.factor())
          .reshape({c10::multiply_integers(a.sizes), c10::multiply_integers(b.sizes)});
  const at::ScalarType wide = at::toOpMathType(grad.scalar_type());
  const auto sum = [&](const Tensor& terms, const Side& own, const Side& other) {
    if (own.gradient.defined()) {
      const Tensor products = terms.mul(other.value.flatten().conj());
      own.gradient.view(-1).copy_(dispatch::scaled(products.sum(1, false, wide), alpha));
    }
  };
  sum(matrix, a, b);
  sum(matrix.t(), b, a);
}

// New gradients, which `fill` writes unless there is nothing to sum.
TensorPair formed_by(c10::function_ref<void(const Side& a, const Side& b)> fill,
                     const dispatch::ResultPair& results, const Tensor& grad, const MaybeTensor& a,
                     const MaybeTensor& b, Sizes a_sizes, Sizes b_sizes) {
  const auto [a_grad, b_grad] = dispatch::allocate(results, grad.device());
  if (grad.numel() == 0 || (!a_grad.defined() && !b_grad.defined())) {
    return {a_grad.defined() ? a_grad.zero_() : a_grad, b_grad.defined() ? b_grad.zero_() : b_grad};
  }
  const auto cast = [dtype = grad.scalar_type()](const MaybeTensor& given) {
    const Tensor factor = given.value_or(Tensor());
    return !factor.defined() || factor.scalar_type() == dtype ? factor : factor.to(dtype);
  };
  fill({C10_AS_INTARRAYREF_SLOW(a_sizes), cast(a), a_grad},
       {C10_AS_INTARRAYREF_SLOW(b_sizes), cast(b), b_grad});
  return {a_grad, b_grad};
}

// For cotangents u and v of the two results, G's is conj(alpha) (kron(u, b) + kron(a, v)), and the
// factors' are this same operator with u and v in the factors' places.
Tensors second_order(const Tensors& cotangents, const dispatch::Wanted& wanted, const Tensor& grad,
                     const Tensor& a, const Tensor& b, Sizes a_sizes, Sizes b_sizes,
                     const Scalar& alpha) {
  enum { kGrad, kA, kB };
  const Tensor &u = cotangents[0], &v = cotangents[1];
  Tensors results =
      gradients(grad, only_if(wanted[kB], u), only_if(wanted[kA], v), a_sizes, b_sizes, alpha);
  results.insert(results.begin(),
                 wanted[kGrad] ? differential(a, u, b, v, alpha.conj()) : Tensor());
  return results;
}

struct KronBackward {
  static constexpr const char* name = "gems::_kron_backward";

  static dispatch::ResultPair check(const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                                    Sizes a_sizes, Sizes b_sizes, const Scalar& alpha) {
    auto results =
        check_gradients(name, grad, a, b, a_sizes, b_sizes, product_sizes(name, a_sizes, b_sizes));
    dispatch::check_coefficient(name, "alpha", alpha, grad.scalar_type());
    return results;
  }

  static TensorPair compute(const runtime::Target& target, const dispatch::ResultPair& results,
                            const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                            Sizes a_sizes, Sizes b_sizes, const Scalar& alpha) {
    const auto fill = [&](const Side& left, const Side& right) {
      differentiate(target, grad, left, right, dispatch::coefficient(alpha));
    };
    return formed_by(fill, results, grad, a, b, a_sizes, b_sizes);
  }

  static TensorPair on_aten(const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                            Sizes a_sizes, Sizes b_sizes, const Scalar& alpha) {
    const auto fill = [&](const Side& left, const Side& right) {
      differentiate_on_aten(grad, left, right, alpha);
    };
    return formed_by(fill, check(grad, a, b, a_sizes, b_sizes, alpha), grad, a, b, a_sizes,
                     b_sizes);
  }

  static TensorPair autograd(c10::DispatchKeySet keys, const Tensor& grad, const MaybeTensor& self,
                             const MaybeTensor& other, Sizes a_sizes, Sizes b_sizes,
                             const Scalar& alpha) {
    const auto [a_grad, b_grad] = dispatch::Operator<KronBackward>::below_autograd(
        keys, grad, self, other, a_sizes, b_sizes, alpha);
    const Tensor a = self.value_or(Tensor()), b = other.value_or(Tensor());
    const bool for_grad = needs_grad(grad), for_factors = needs_grad(a) || needs_grad(b);
    if (for_grad || for_factors) {
      dispatch::record(
          "GemsKronBackwardBackward", {grad, a, b}, {a_grad, b_grad},
          dispatch::save<second_order>(only_if(for_factors, grad), only_if(for_grad, a),
                                       only_if(for_grad, b), a_sizes, b_sizes, alpha));
    }
    if (tangent(grad).defined() || tangent(a).defined() || tangent(b).defined()) {
      const Tensors by_grad =
          gradients(tangent(grad), primal(a), primal(b), a_sizes, b_sizes, alpha);
      const Tensors by_factors =
          gradients(primal(grad), tangent(a), tangent(b), a_sizes, b_sizes, alpha);
      dispatch::set_tangent(a_grad, dispatch::sum_of(by_grad[0], by_factors[0]));
      dispatch::set_tangent(b_grad, dispatch::sum_of(by_grad[1], by_factors[1]));
    }
    return {a_grad, b_grad};
  }
};

}  // namespace

dispatch::ResultPair check_gradients(const char* op, const Tensor& grad, const MaybeTensor& a,
                                     const MaybeTensor& b, Sizes a_sizes, Sizes b_sizes,
                                     Sizes product) {
  const at::ScalarType dtype = grad.scalar_type();
  dispatch::check_inexact(op, dtype);
  const auto is_given = [](const MaybeTensor& factor) { return factor && factor->defined(); };
  const auto checked = [&](const MaybeTensor& factor, Sizes sizes, const MaybeTensor& other) {
    for (const c10::SymInt& size : sizes) {
      TORCH_SYM_CHECK(size.sym_ge(0), op, ": negative size in ", shape_of(sizes));
    }
    if (is_given(factor)) {
      TORCH_CHECK(factor->sym_sizes() == sizes, op, ": expected a factor of shape ",
                  shape_of(sizes), ", got ", shape_of(*factor));
      TORCH_CHECK(c10::canCast(factor->scalar_type(), dtype), op, ": a factor of dtype ",
                  factor->scalar_type(), " cannot have a gradient of dtype ", dtype);
    }
    return is_given(other) ? std::optional(dispatch::Result{c10::SymDimVector(sizes), dtype})
                           : std::nullopt;
  };
  dispatch::ResultPair results{checked(a, a_sizes, b), checked(b, b_sizes, a)};
  TORCH_CHECK(grad.sym_sizes() == product, op, ": a gradient of shape ", shape_of(grad),
              " does not suit factors of shapes ", shape_of(a_sizes), " and ", shape_of(b_sizes));
  return results;
}

Tensors gradients(const Tensor& grad, const Tensor& a, const Tensor& b, Sizes a_sizes,
                  Sizes b_sizes, const Scalar& alpha) {
  if (!grad.defined() || (!a.defined() && !b.defined())) {
    return Tensors(2);
  }
  auto [a_grad, b_grad] = dispatch::Operator<KronBackward>::call(
      grad, dispatch::given(a), dispatch::given(b), a_sizes, b_sizes, alpha);
  return {std::move(a_grad), std::move(b_grad)};
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "_kron_backward(Tensor grad, Tensor? self, Tensor? other, SymInt[] self_sizes, "
      "SymInt[] other_sizes, *, Scalar alpha=1) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  dispatch::Operator<KronBackward>::register_kernels(library);
  library.impl("_kron_backward", c10::DispatchKey::Autograd, TORCH_FN(KronBackward::autograd));
  dispatch::derive_traced_forms(library, KronBackward::name);
}

}  // namespace gems::ops::kron
