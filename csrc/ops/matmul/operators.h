// mm and bmm, and addmm and baddbmm, as dispatch/operator.h describes an operator. Family has:
//
//   static constexpr int64_t kRank;  // 2 or 3
//   static constexpr const char *product, *product_node, *sum, *sum_in_place, *sum_node;  // names
//   static Tensor atens_product(a, b);
//   static Tensor atens_sum(bias, a, b, beta, alpha);
#pragma once

#include "dispatch/autocast.h"
#include "dispatch/override.h"
#include "dispatch/scalars.h"
#include "ops/matmul/checks.h"
#include "ops/matmul/gradient.h"
#include "ops/matmul/multiply_add.h"

namespace gems::ops::matmul {

using at::Scalar;
using at::ScalarType;
using at::Tensor;
using dispatch::Operator;
using dispatch::Result;

template <class Family>
struct Multiply {
  static constexpr const char* name = Family::product;
  static constexpr bool casts_to_out = false;

  static Result check(const Tensor& a, const Tensor& b) {
    return check_product(name, Family::kRank, a, b, a.scalar_type());
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& a,
                  const Tensor& b) {
    multiply_add(target, out, {}, a, b, 0, 1);
  }

  static Tensor on_aten(const Tensor& a, const Tensor& b) { return Family::atens_product(a, b); }

  static constexpr auto why_always_aten = why_always_cublas;

  static const char* why_aten(const runtime::Target& target, const Tensor& a, const Tensor& b) {
    return why_cublas(target, {}, {}, a, b);
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b) {
    const Tensor result = Operator<Multiply>::below_autograd(keys, a, b);
    dispatch::record_sum(Family::product_node, kDerivatives, {{}, a, b, 0, 1}, result);
    return result;
  }
};

template <class Family>
struct MultiplyAdd {
  static constexpr const char* name = Family::sum;
  static constexpr const char* node_name = Family::sum_node;
  static constexpr const char* in_place_name = Family::sum_in_place;
  static constexpr bool casts_to_out = false;
  static constexpr bool updates_self = true;
  static constexpr const dispatch::Derivatives& derivatives = kDerivatives;

  static Result check_as(const char* op, const Tensor& bias, const Tensor& a, const Tensor& b,
                         const Scalar& beta, const Scalar& alpha) {
    return check_sum(op, Family::kRank, {bias, a, b, beta, alpha}, a.scalar_type());
  }

  static Result check(const Tensor& bias, const Tensor& a, const Tensor& b, const Scalar& beta,
                      const Scalar& alpha) {
    return check_as(name, bias, a, b, beta, alpha);
  }

  // As in BLAS, the operands are not read at alpha = 0.
  static void run(const runtime::Target& target, const Tensor& out, const Tensor& bias,
                  const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    dispatch::is_zero(alpha, out.scalar_type())
        ? multiply_add(target, out, bias, a.narrow(-1, 0, 0), b.narrow(-2, 0, 0), beta, alpha)
        : multiply_add(target, out, bias, a, b, beta, alpha);
  }

  static Tensor on_aten(const Tensor& bias, const Tensor& a, const Tensor& b, const Scalar& beta,
                        const Scalar& alpha) {
    return Family::atens_sum(bias, a, b, beta, alpha);
  }

  static const char* why_always_aten(const Tensor&, const Tensor& a, const Tensor& b, const Scalar&,
                                     const Scalar&) {
    return why_always_cublas(a, b);
  }

  static const char* why_aten_into(const Tensor& out, const runtime::Target& target,
                                   const Tensor& bias, const Tensor& a, const Tensor& b,
                                   const Scalar& beta, const Scalar& alpha) {
    if (dispatch::is_zero(alpha, a.scalar_type())) {
      return "ATen: at alpha=0 there is no product to gain on";
    }
    return why_cublas(target, out, dispatch::is_zero(beta, a.scalar_type()) ? Tensor() : bias, a,
                      b);
  }

  static const char* why_aten(const runtime::Target& target, const Tensor& bias, const Tensor& a,
                              const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    return why_aten_into({}, target, bias, a, b, beta, alpha);
  }
};

template <class Family>
struct MultiplyAddInPlace : dispatch::ScaledSum<MultiplyAdd<Family>>::InPlace {
  static constexpr auto why_always_aten = MultiplyAdd<Family>::why_always_aten;

  static const char* why_aten(const runtime::Target& target, const Tensor& self, const Tensor& a,
                              const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    return MultiplyAdd<Family>::why_aten_into(self, target, self, a, b, beta, alpha);
  }
};

// The overloads with an `out_dtype`.
template <class Family>
struct MultiplyAs {
  static constexpr const char* name = Family::product;
  static constexpr const char* overload = "dtype";
  static constexpr bool casts_to_out = false;

  static Result check(const Tensor& a, const Tensor& b, ScalarType dtype) {
    return check_product(name, Family::kRank, a, b, dtype);
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& a,
                  const Tensor& b, ScalarType) {
    Multiply<Family>::run(target, out, a, b);
  }

  static Tensor on_aten(const Tensor& a, const Tensor& b, ScalarType dtype) {
    return Family::atens_product(a.to(dtype), b.to(dtype));
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                         ScalarType dtype) {
    const Tensor result = Operator<MultiplyAs>::below_autograd(keys, a, b, dtype);
    dispatch::record_sum(Family::product_node, derivatives_into(dtype), {{}, a, b, 0, 1}, result);
    return result;
  }
};

template <class Family>
struct MultiplyAddAs {
  static constexpr const char* name = Family::sum;
  static constexpr const char* overload = "dtype";
  static constexpr bool casts_to_out = false;

  static Result check(const Tensor& bias, const Tensor& a, const Tensor& b, ScalarType dtype,
                      const Scalar& beta, const Scalar& alpha) {
    return check_sum(name, Family::kRank, {bias, a, b, beta, alpha}, dtype);
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& bias,
                  const Tensor& a, const Tensor& b, ScalarType, const Scalar& beta,
                  const Scalar& alpha) {
    MultiplyAdd<Family>::run(target, out, bias, a, b, beta, alpha);
  }

  static Tensor on_aten(const Tensor& bias, const Tensor& a, const Tensor& b, ScalarType dtype,
                        const Scalar& beta, const Scalar& alpha) {
    return Family::atens_sum(bias.to(dtype), a.to(dtype), b.to(dtype), beta, alpha);
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& bias, const Tensor& a,
                         const Tensor& b, ScalarType dtype, const Scalar& beta,
                         const Scalar& alpha) {
    const Tensor result =
        Operator<MultiplyAddAs>::below_autograd(keys, bias, a, b, dtype, beta, alpha);
    dispatch::record_sum(Family::sum_node, derivatives_into(dtype), {bias, a, b, beta, alpha},
                         result);
    return result;
  }
};

// Every kernel of a family's overloads, whose schemas are defined.
template <class Family>
void register_family(torch::Library& library) {
  const auto with_autograd = [&]<class Op>() {
    Operator<Op>::register_kernels(library);
    library.impl(Operator<Op>::functional_name().c_str(), c10::DispatchKey::Autograd,
                 TORCH_FN(Op::autograd));
  };
  with_autograd.template operator()<Multiply<Family>>();
  with_autograd.template operator()<MultiplyAs<Family>>();
  with_autograd.template operator()<MultiplyAddAs<Family>>();
  dispatch::ScaledSum<MultiplyAdd<Family>>::register_kernels(library);
  dispatch::register_autocast<Multiply<Family>, at::kCUDA, at::kCPU>(library);
  dispatch::register_autocast<MultiplyAdd<Family>, at::kCUDA, at::kCPU>(library);
  const std::string product = Family::product, sum = Family::sum;
  dispatch::derive_tensor_overload(library, sum + ".dtype");
  dispatch::derive_tensor_overload(library, sum + ".dtype_out");
  dispatch::derive_traced_forms(library, sum + ".dtype");
  dispatch::take_views(library,
                       {Family::product, (product + ".out").c_str(), Family::sum,
                        (sum + ".out").c_str(), Family::sum_in_place},
                       {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});
}

}  // namespace gems::ops::matmul
