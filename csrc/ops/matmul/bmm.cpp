// gems::bmm, gems::baddbmm and gems::baddbmm_: checks and registration.
#include "ops/matmul/bmm.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/bmm_cpu_dispatch.h>

#include "dispatch/autocast.h"
#include "dispatch/override.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/matmul/gradient.h"
#include "ops/matmul/multiply.h"
#include "runtime/trace.h"

namespace gems::ops::matmul {
namespace {

using at::Scalar;
using at::Tensor;
using dispatch::check_coefficient;
using dispatch::coefficient;
using dispatch::is_zero;
using dispatch::Operator;
using dispatch::Result;
using dispatch::shape_of;

Result check_batches(const char* op, const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == 3 && b.dim() == 3, op,
              ": expected two 3-D batches of matrices, got shapes ", shape_of(a), " and ",
              shape_of(b));
  TORCH_SYM_CHECK(a.sym_size(0).sym_eq(b.sym_size(0)), op, ": batch size mismatch, got shapes ",
                  shape_of(a), " and ", shape_of(b));
  TORCH_SYM_CHECK(a.sym_size(2).sym_eq(b.sym_size(1)), op,
                  ": size mismatch, cannot multiply shapes ", shape_of(a), " and ", shape_of(b));
  TORCH_CHECK(a.scalar_type() == b.scalar_type(), op, ": expected one dtype, got batches of ",
              a.scalar_type(), " and ", b.scalar_type());
  dispatch::check_inexact(op, a.scalar_type());
  return {{a.sym_size(0), a.sym_size(1), b.sym_size(2)}, a.scalar_type()};
}

// Copies what is stored of a conjugate view, and leaves it expanded.
Tensor without_conjugate_bit(Tensor bias) {
  for (int64_t d = 0; bias.is_conj() && d < bias.dim(); ++d) {
    bias = bias.stride(d) == 0 ? bias.narrow(d, 0, 1) : bias;
  }
  return bias.resolve_conj();
}

Product product_of(Batch out, const Tensor& bias, const Tensor& a, const Tensor& b) {
  return {a.size(0), a.size(1),   b.size(2),   a.size(2),
          out,       as_batch(a), as_batch(b), as_batch(bias)};
}

// `bias` is undefined where it is not read, and `out` where it is a new tensor.
const char* why_cublas(const runtime::Target& target, const Tensor& out, const Tensor& bias,
                       const Tensor& a, const Tensor& b) {
  const std::array sizes = {a.size(0), a.size(1), b.size(2)};
  if (std::ranges::find(sizes, 0) != sizes.end()) {
    return nullptr;
  }
  const Batch result =
      out.defined() ? as_batch(out) : as_batch(View::fresh(sizes, a.scalar_type()));
  return why_aten(target, product_of(result, bias, a, b), Rival::kBmm);
}

struct Bmm {
  static constexpr const char* name = "gems::bmm";
  static constexpr bool casts_to_out = false;

  static Result check(const Tensor& self, const Tensor& mat2) {
    return check_batches(name, self, mat2);
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& self,
                  const Tensor& mat2) {
    multiply_add(target, out, {}, self, mat2, 0, 1);
  }

  static Tensor on_aten(const Tensor& self, const Tensor& mat2) { return at::bmm(self, mat2); }

  static const char* why_aten(const runtime::Target& target, const Tensor& self,
                              const Tensor& mat2) {
    return why_cublas(target, {}, {}, self, mat2);
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& self, const Tensor& mat2) {
    const Tensor result = Operator<Bmm>::below_autograd(keys, self, mat2);
    dispatch::record_sum("GemsBmmBackward", kDerivatives, {{}, self, mat2, 0, 1}, result);
    return result;
  }
};

struct Baddbmm {
  static constexpr const char* name = "gems::baddbmm";
  static constexpr const char* node_name = "GemsBaddbmmBackward";
  static constexpr const char* in_place_name = "gems::baddbmm_";
  static constexpr bool casts_to_out = false;
  static constexpr bool updates_self = true;
  static constexpr const dispatch::Derivatives& derivatives = kDerivatives;

  static Result check_as(const char* op, const Tensor& self, const Tensor& batch1,
                         const Tensor& batch2, const Scalar& beta, const Scalar& alpha) {
    const Result result = check_batches(op, batch1, batch2);
    TORCH_CHECK(at::is_expandable_to(self.sym_sizes(), c10::SymIntArrayRef(result.sizes)), op,
                ": a bias of shape ", shape_of(self), " does not broadcast to the product's, ",
                shape_of(result.sizes));
    TORCH_CHECK(self.scalar_type() == result.dtype, op, ": expected one dtype, got a ",
                self.scalar_type(), " bias and ", result.dtype, " batches");
    check_coefficient(op, "beta", beta, result.dtype);
    check_coefficient(op, "alpha", alpha, result.dtype);
    return result;
  }

  static Result check(const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                      const Scalar& beta, const Scalar& alpha) {
    return check_as(name, self, batch1, batch2, beta, alpha);
  }

  // As in BLAS, the batches are not read at alpha = 0.
  static void run(const runtime::Target& target, const Tensor& out, const Tensor& self,
                  const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    is_zero(alpha, out.scalar_type())
        ? multiply_add(target, out, self, a.narrow(2, 0, 0), b.narrow(1, 0, 0), beta, alpha)
        : multiply_add(target, out, self, a, b, beta, alpha);
  }

  static Tensor on_aten(const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                        const Scalar& beta, const Scalar& alpha) {
    return at::baddbmm(self, batch1, batch2, beta, alpha);
  }

  static const char* why_aten_into(const Tensor& out, const runtime::Target& target,
                                   const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                                   const Scalar& beta, const Scalar& alpha) {
    if (is_zero(alpha, batch1.scalar_type())) {
      return "ATen: cuBLAS skips the product at alpha=0";
    }
    return why_cublas(target, out, is_zero(beta, batch1.scalar_type()) ? Tensor() : self, batch1,
                      batch2);
  }

  static const char* why_aten(const runtime::Target& target, const Tensor& self,
                              const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
                              const Scalar& alpha) {
    return why_aten_into({}, target, self, batch1, batch2, beta, alpha);
  }
};

struct InPlace : dispatch::ScaledSum<Baddbmm>::InPlace {
  static const char* why_aten(const runtime::Target& target, const Tensor& self,
                              const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
                              const Scalar& alpha) {
    return Baddbmm::why_aten_into(self, target, self, batch1, batch2, beta, alpha);
  }
};

}  // namespace

void multiply_add(const runtime::Target& target, Tensor out, const Tensor& bias, const Tensor& a,
                  const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const bool has_bias = !is_zero(beta, out.scalar_type());
  const Tensor addend = has_bias ? without_conjugate_bit(bias) : Tensor();
  Product product = product_of(as_batch(out), addend, a, b);
  product.alpha = a.size(2) > 0 ? coefficient(alpha, a.is_neg() != b.is_neg()) : runtime::Scalar{};
  product.conjugate_a = a.is_conj();
  product.conjugate_b = b.is_conj();
  product.beta = has_bias ? coefficient(beta, addend.is_neg()) : runtime::Scalar{};
  if (multiply(target, product, Rival::kBmm) ||
      runtime::note_hand_over(target.is_a_step
                                  ? "cuBLAS: it is priced lower for this step"
                                  : "cuBLAS: a product of float64 or complex matrices")) {
    return;
  }
  const dispatch::Unrouted unrouted;
  has_bias ? at::baddbmm_out(out, addend, a, b, beta, alpha)
           : at::baddbmm_out(out, out, a, b, 0, alpha);
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("bmm(Tensor self, Tensor mat2) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("bmm.out(Tensor self, Tensor mat2, *, Tensor(a!) out) -> Tensor(a!)");
  Operator<Bmm>::register_kernels(library);
  library.impl("bmm", c10::DispatchKey::Autograd, TORCH_FN(Bmm::autograd));
  dispatch::register_autocast<Bmm, at::kCUDA, at::kCPU>(library);

  library.def(
      "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "baddbmm.out(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1, "
      "Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "baddbmm_(Tensor(a!) self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) "
      "-> Tensor(a!)");
  dispatch::ScaledSum<Baddbmm>::register_kernels(library);
  dispatch::register_autocast<Baddbmm, at::kCUDA, at::kCPU>(library);

  dispatch::take_views(library, {"bmm", "bmm.out", "baddbmm", "baddbmm.out", "baddbmm_"},
                       {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});

  dispatch::OverrideFunctional<Bmm>::add("bmm", "aten::bmm", at::cpu::bmm);
  dispatch::OverrideOut<Bmm>::add("bmm", "aten::bmm.out", at::cpu::bmm_outf);
  dispatch::OverrideFunctional<Baddbmm>::add("baddbmm", "aten::baddbmm", at::cpu::baddbmm);
  dispatch::OverrideOut<Baddbmm>::add("baddbmm", "aten::baddbmm.out", at::cpu::baddbmm_outf);
  dispatch::Override<InPlace>::add("baddbmm", "aten::baddbmm_", at::cpu::baddbmm_);
}

}  // namespace gems::ops::matmul

namespace gems {

using dispatch::Operator;
using ops::matmul::Baddbmm;
using ops::matmul::Bmm;

at::Tensor bmm(const at::Tensor& self, const at::Tensor& mat2) {
  return Operator<Bmm>::call(self, mat2);
}

at::Tensor& bmm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat2) {
  return Operator<Bmm>::call_out(out, self, mat2);
}

at::Tensor baddbmm(const at::Tensor& self, const at::Tensor& batch1, const at::Tensor& batch2,
                   const at::Scalar& beta, const at::Scalar& alpha) {
  return Operator<Baddbmm>::call(self, batch1, batch2, beta, alpha);
}

at::Tensor& baddbmm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& batch1,
                        const at::Tensor& batch2, const at::Scalar& beta, const at::Scalar& alpha) {
  return Operator<Baddbmm>::call_out(out, self, batch1, batch2, beta, alpha);
}

at::Tensor& baddbmm_(at::Tensor& self, const at::Tensor& batch1, const at::Tensor& batch2,
                     const at::Scalar& beta, const at::Scalar& alpha) {
  return ops::matmul::InPlace::handle().call(self, batch1, batch2, beta, alpha);
}

}  // namespace gems
