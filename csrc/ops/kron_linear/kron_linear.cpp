// gems::kron_linear: checks and registration.
#include "ops/kron_linear/kron_linear.h"

#include <ATen/ExpandUtils.h>

#include "dispatch/autocast.h"
#include "gems/gems.h"
#include "ops/kron_linear/multiply.h"
#include "ops/kron_linear/route.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using at::TensorList;
using MaybeTensor = std::optional<Tensor>;

struct KronLinear {
  static constexpr const char* name = "gems::kron_linear";
  static constexpr bool casts_to_out = false;

  static dispatch::Result check(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
    const dispatch::Result result = kron_linear::check(name, input, factors);
    if (bias && bias->defined()) {
      const c10::SymInt& height = result.sizes.back();
      TORCH_CHECK(bias->dim() <= 1 && at::is_expandable_to(bias->sym_sizes(), {height}), name,
                  ": expected a bias of shape (", height,
                  ") or of one element for these factors, got ", dispatch::shape_of(*bias));
      check_dtype(name, input, *bias, "bias");
    }
    return result;
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& input,
                  TensorList factors, const MaybeTensor& bias) {
    multiply(target, out, input, factors, {bias.value_or(Tensor())});
  }

  static Tensor on_aten(const Tensor& input, TensorList factors, const MaybeTensor& bias) {
    return multiply_on_aten(C10_AS_INTARRAYREF_SLOW(result_sizes(name, input, factors)), input,
                            factors, {bias.value_or(Tensor())});
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& input, TensorList factors,
                         const MaybeTensor& bias) {
    const Tensor result =
        dispatch::Operator<KronLinear>::below_autograd(keys, input, factors, bias);
    dispatch::record_sum("GemsKronLinearBackward", kDerivatives,
                         {bias.value_or(Tensor()), input, factors, 1, 1}, result);
    return result;
  }
};

// For the FLOP formulas.
std::vector<int64_t> order_of(c10::SymIntArrayRef rows, c10::SymIntArrayRef columns) {
  TORCH_CHECK(rows.size() == columns.size(), "gems::_kron_linear_order: got ", rows.size(),
              " heights and ", columns.size(), " widths");
  std::vector<Sides> factors;
  for (size_t i = 0; i < rows.size(); ++i) {
    factors.push_back({rows[i].maybe_as_int().value_or(1), columns[i].maybe_as_int().value_or(1)});
  }
  const auto order = cheapest_order(factors);
  return {order.begin(), order.end()};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("kron_linear(Tensor input, Tensor[] factors, Tensor? bias=None) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "kron_linear.out(Tensor input, Tensor[] factors, Tensor? bias=None, *, Tensor(a!) out) -> "
      "Tensor(a!)");
  dispatch::Operator<KronLinear>::register_kernels(library);
  library.impl("kron_linear", c10::DispatchKey::Autograd, TORCH_FN(KronLinear::autograd));
  dispatch::register_autocast<KronLinear, at::kCUDA, at::kCPU>(library);
  // The older vmap, behind is_grads_batched, cannot loop over a list of tensors.
  library.impl("kron_linear", c10::DispatchKey::Batched, TORCH_FN(KronLinear::on_aten));

  library.def("_kron_linear_order(SymInt[] rows, SymInt[] columns) -> int[]", order_of);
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
