// gems::addkron_linear and gems::addkron_linear_: checks and registration.
#include <ATen/ExpandUtils.h>

#include "dispatch/autocast.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/kron_linear/multiply.h"

namespace gems::ops::kron_linear {
namespace {

using at::Scalar;
using at::Tensor;
using at::TensorList;
using dispatch::shape_of;

struct AddkronLinear {
  static constexpr const char* name = "gems::addkron_linear";
  static constexpr const char* node_name = "GemsAddkronLinearBackward";
  static constexpr const char* in_place_name = "gems::addkron_linear_";
  static constexpr bool casts_to_out = false;
  static constexpr bool updates_self = true;
  static constexpr const dispatch::DerivativesOf<Terms>& derivatives = kDerivatives;

  static dispatch::Result check_as(const char* op, const Tensor& self, const Tensor& input,
                                   TensorList factors, const Scalar& beta, const Scalar& alpha) {
    const dispatch::Result result = kron_linear::check(op, input, factors);
    TORCH_CHECK(at::is_expandable_to(self.sym_sizes(), c10::SymIntArrayRef(result.sizes)), op,
                ": self, of shape ", shape_of(self), ", does not broadcast to the product's, ",
                shape_of(result.sizes));
    check_dtype(op, input, self, "self");
    TORCH_CHECK(std::string_view(op) != in_place_name || self.scalar_type() == result.dtype, op,
                ": self must have the product's dtype, ", result.dtype, ", but has ",
                self.scalar_type());
    dispatch::check_coefficient(op, "beta", beta, result.dtype);
    dispatch::check_coefficient(op, "alpha", alpha, result.dtype);
    return result;
  }

  static dispatch::Result check(const Tensor& self, const Tensor& input, TensorList factors,
                                const Scalar& beta, const Scalar& alpha) {
    return check_as(name, self, input, factors, beta, alpha);
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& self,
                  const Tensor& input, TensorList factors, const Scalar& beta,
                  const Scalar& alpha) {
    multiply(target, out, input, factors, {self, beta, alpha});
  }

  static Tensor on_aten(const Tensor& self, const Tensor& input, TensorList factors,
                        const Scalar& beta, const Scalar& alpha) {
    return multiply_on_aten(C10_AS_INTARRAYREF_SLOW(result_sizes(name, input, factors)), input,
                            factors, {self, beta, alpha});
  }
};

using ScaledSum = dispatch::ScaledSum<AddkronLinear, Terms>;

}  // namespace

// The input is `tokens` here: torch.fx renames `self` to `input`, and cannot have two of those.
TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "addkron_linear(Tensor self, Tensor tokens, Tensor[] factors, *, Scalar beta=1, "
      "Scalar alpha=1) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "addkron_linear.out(Tensor self, Tensor tokens, Tensor[] factors, *, Scalar beta=1, "
      "Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "addkron_linear_(Tensor(a!) self, Tensor tokens, Tensor[] factors, *, Scalar beta=1, "
      "Scalar alpha=1) -> Tensor(a!)");
  ScaledSum::register_kernels(library);
  dispatch::register_autocast<AddkronLinear, at::kCUDA, at::kCPU>(library);
  // The older vmap, behind is_grads_batched, cannot loop over a list of tensors.
  library.impl("addkron_linear", c10::DispatchKey::Batched, TORCH_FN(AddkronLinear::on_aten));
}

}  // namespace gems::ops::kron_linear

namespace gems {

using ops::kron_linear::AddkronLinear;

at::Tensor addkron_linear(const at::Tensor& self, const at::Tensor& input, at::TensorList factors,
                          const at::Scalar& beta, const at::Scalar& alpha) {
  return dispatch::Operator<AddkronLinear>::call(self, input, factors, beta, alpha);
}

at::Tensor& addkron_linear_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& input,
                               at::TensorList factors, const at::Scalar& beta,
                               const at::Scalar& alpha) {
  return dispatch::Operator<AddkronLinear>::call_out(out, self, input, factors, beta, alpha);
}

at::Tensor& addkron_linear_(at::Tensor& self, const at::Tensor& input, at::TensorList factors,
                            const at::Scalar& beta, const at::Scalar& alpha) {
  return ops::kron_linear::ScaledSum::InPlace::handle().call(self, input, factors, beta, alpha);
}

}  // namespace gems
