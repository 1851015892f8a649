// gems::addkron and gems::addkron_: checks, derivatives and registration.
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>

#include "dispatch/scalars.h"
#include "dispatch/scaled_sum.h"
#include "gems/gems.h"
#include "ops/kron/gradients.h"
#include "ops/kron/kron.h"
#include "ops/kron/multiply.h"
#include "ops/kron/slabs.h"

namespace gems::ops::kron {
namespace {

using at::Scalar;
using at::Tensor;
using dispatch::only_if;
using dispatch::scaled;
using dispatch::shape_of;
using dispatch::Terms;
using Sizes = c10::SymIntArrayRef;

bool is_float8(const Tensor& tensor) { return c10::isFloat8Type(tensor.scalar_type()); }

// In which the sum is formed. A float8 `self` counts as fp32, and the result is rounded back to it.
at::ScalarType dtype_of(const Terms& terms, const char* op = "gems::addkron") {
  return promoted(op, {is_float8(terms.self) ? at::kFloat : terms.self.scalar_type(),
                       terms.a.scalar_type(), terms.b.scalar_type()});
}

// `dtype` is the one that the sum was formed in. In place, the result may have fewer bits.
dispatch::Tensors formula(const dispatch::Tensors& grads, const dispatch::Wanted& wanted,
                          const Tensor& a, const Tensor& b, Sizes self_sizes, Sizes a_sizes,
                          Sizes b_sizes, const Scalar& beta, const Scalar& alpha,
                          at::ScalarType dtype) {
  using enum dispatch::Term;
  const Tensor grad = is_float8(grads[0]) ? grads[0].to(dtype) : grads[0];
  dispatch::Tensors results(2);
  if (wanted[kA] || wanted[kB]) {
    results = gradients(grad.to(dtype), only_if(wanted[kB], a), only_if(wanted[kA], b), a_sizes,
                        b_sizes, alpha.conj());
  }
  results.insert(results.begin(),
                 wanted[kSelf] ? dispatch::self_gradient(grad, self_sizes, beta.conj()) : Tensor());
  return results;
}

dispatch::Backward backward(const Terms& terms) {
  return dispatch::save<formula>(terms.a_to_save(), terms.b_to_save(), terms.self_sizes(),
                                 terms.a.sym_sizes(), terms.b.sym_sizes(), terms.beta, terms.alpha,
                                 dtype_of(terms));
}

Tensor sum_differential(const Terms& terms) {
  using dispatch::primal;
  using dispatch::tangent;
  const at::ScalarType dtype = dtype_of(terms);
  const auto cast = [dtype](const Tensor& x) { return x.defined() ? x.to(dtype) : x; };
  const Tensor by_self = scaled(cast(tangent(terms.self)), terms.beta);
  const Tensor by_factors =
      differential(cast(primal(terms.a)), cast(tangent(terms.a)), cast(primal(terms.b)),
                   cast(tangent(terms.b)), terms.alpha);
  if (by_factors.defined()) {
    return dispatch::sum_of(by_factors, by_self);
  }
  return by_self
      .expand_symint(product_sizes("gems::addkron", terms.a.sym_sizes(), terms.b.sym_sizes()))
      .clone();
}

struct Addkron {
  static constexpr const char* name = "gems::addkron";
  static constexpr const char* node_name = "GemsAddkronBackward";
  static constexpr const char* in_place_name = "gems::addkron_";
  static constexpr bool casts_to_out = true;
  static constexpr bool updates_self = true;
  static constexpr dispatch::Derivatives derivatives{backward, sum_differential};

  static dispatch::Result check_as(const char* op, const Tensor& self, const Tensor& a,
                                   const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    const at::ScalarType dtype = dtype_of({self, a, b, beta, alpha}, op);
    TORCH_CHECK(!is_float8(self) || !c10::isComplexType(dtype), op, ": a ", dtype,
                " product cannot be added to a ", self.scalar_type(), " self");
    const dispatch::Result result =
        checked_result(op, product_sizes(op, a.sym_sizes(), b.sym_sizes()),
                       is_float8(self) ? self.scalar_type() : dtype);
    TORCH_CHECK(at::is_expandable_to(self.sym_sizes(), c10::SymIntArrayRef(result.sizes)), op,
                ": self, of shape ", shape_of(self), ", does not broadcast to the product's, ",
                shape_of(result.sizes));
    dispatch::check_coefficient(op, "beta", beta, dtype);
    dispatch::check_coefficient(op, "alpha", alpha, dtype);
    return result;
  }

  static dispatch::Result check(const Tensor& self, const Tensor& a, const Tensor& b,
                                const Scalar& beta, const Scalar& alpha) {
    return check_as(name, self, a, b, beta, alpha);
  }

  // fp32 adapters are merged into a 16-bit weight with no temporary.
  static at::ScalarType stored_as(at::ScalarType dtype, const Tensor& out, const Tensor& self,
                                  const Tensor&, const Tensor&, const Scalar&, const Scalar&) {
    const at::ScalarType own = self.scalar_type();
    return dtype == at::kFloat && c10::isReducedFloatingType(own) && out.scalar_type() == own
               ? own
               : dtype;
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& self,
                  const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    is_float8(out) ? multiply_add_in_slabs(target, out, self, a, b, beta, alpha,
                                           dtype_of({self, a, b, beta, alpha}))
                   : multiply_add(target, out, self, a, b, beta, alpha);
  }

  static Tensor on_aten(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                        const Scalar& alpha) {
    const at::ScalarType dtype = dtype_of({self, a, b, beta, alpha});
    // Integers wrap, and a bool is whether the sum is not zero, so int64 serves them all.
    const bool is_whole = c10::isIntegralType(dtype, /*includeBool=*/true);
    const at::ScalarType wide = is_whole ? at::kLong : at::toOpMathType(dtype);
    const auto times = [&](const Tensor& tensor, const Scalar& factor) {
      return scaled(tensor, dtype == at::kBool ? Scalar(factor.toBool()) : factor);
    };
    const Tensor product = times(multiply_on_aten(a.to(dtype), b.to(dtype), wide), alpha);
    const bool alone = dispatch::is_zero(beta, dtype);
    return (alone ? product : product.add(times(self.to(dtype).to(wide), beta)))
        .to(is_float8(self) ? self.scalar_type() : dtype);
  }
};

using Sum = dispatch::ScaledSum<Addkron>;

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "addkron(Tensor self, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "addkron.out(Tensor self, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1, "
      "Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "addkron_(Tensor(a!) self, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor(a!)");
  Sum::register_kernels(library);
}

}  // namespace gems::ops::kron

namespace gems {

at::Tensor addkron(const at::Tensor& self, const at::Tensor& a, const at::Tensor& b,
                   const at::Scalar& beta, const at::Scalar& alpha) {
  return dispatch::Operator<ops::kron::Addkron>::call(self, a, b, beta, alpha);
}

at::Tensor& addkron_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& a,
                        const at::Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  return dispatch::Operator<ops::kron::Addkron>::call_out(out, self, a, b, beta, alpha);
}

at::Tensor& addkron_(at::Tensor& self, const at::Tensor& a, const at::Tensor& b,
                     const at::Scalar& beta, const at::Scalar& alpha) {
  return ops::kron::Sum::InPlace::handle().call(self, a, b, beta, alpha);
}

}  // namespace gems
