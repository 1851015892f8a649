// gems::bmm, gems::baddbmm and gems::baddbmm_: their schemas, switches and C++ functions.
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/bmm_cpu_dispatch.h>

#include "gems/gems.h"
#include "ops/matmul/operators.h"

namespace gems::ops::matmul {
namespace {

struct Batches {
  static constexpr int64_t kRank = 3;
  static constexpr const char *product = "gems::bmm", *product_node = "GemsBmmBackward";
  static constexpr const char *sum = "gems::baddbmm", *sum_node = "GemsBaddbmmBackward";
  static constexpr const char* sum_in_place = "gems::baddbmm_";

  static Tensor atens_product(const Tensor& a, const Tensor& b) { return at::bmm(a, b); }
  static Tensor atens_sum(const Tensor& bias, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha) {
    return at::baddbmm(bias, a, b, beta, alpha);
  }
};

using Bmm = Multiply<Batches>;
using BmmAs = MultiplyAs<Batches>;
using Baddbmm = MultiplyAdd<Batches>;
using BaddbmmAs = MultiplyAddAs<Batches>;
using InPlace = MultiplyAddInPlace<Batches>;

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("bmm(Tensor self, Tensor mat2) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("bmm.out(Tensor self, Tensor mat2, *, Tensor(a!) out) -> Tensor(a!)");
  library.def("bmm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "bmm.dtype_out(Tensor self, Tensor mat2, ScalarType out_dtype, *, Tensor(a!) out) -> "
      "Tensor(a!)");
  library.def(
      "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "baddbmm.out(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1, "
      "Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "baddbmm.dtype(Tensor self, Tensor batch1, Tensor batch2, ScalarType out_dtype, *, Scalar "
      "beta=1, Scalar alpha=1) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "baddbmm.dtype_out(Tensor self, Tensor batch1, Tensor batch2, ScalarType out_dtype, *, "
      "Scalar beta=1, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "baddbmm_(Tensor(a!) self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) "
      "-> Tensor(a!)");
  register_family<Batches>(library);

  dispatch::OverrideFunctional<Bmm>::add("bmm", "aten::bmm", at::cpu::bmm);
  dispatch::OverrideOut<Bmm>::add("bmm", "aten::bmm.out", at::cpu::bmm_outf);
  dispatch::OverrideFunctional<Baddbmm>::add("baddbmm", "aten::baddbmm", at::cpu::baddbmm);
  dispatch::OverrideOut<Baddbmm>::add("baddbmm", "aten::baddbmm.out", at::cpu::baddbmm_outf);
  dispatch::Override<InPlace>::add("baddbmm", "aten::baddbmm_", at::cpu::baddbmm_);
}

}  // namespace gems::ops::matmul

namespace gems {

using namespace ops::matmul;

Tensor bmm(const Tensor& self, const Tensor& mat2) { return Operator<Bmm>::call(self, mat2); }

Tensor& bmm_out(Tensor& out, const Tensor& self, const Tensor& mat2) {
  return Operator<Bmm>::call_out(out, self, mat2);
}

Tensor bmm_dtype(const Tensor& self, const Tensor& mat2, ScalarType out_dtype) {
  return Operator<BmmAs>::call(self, mat2, out_dtype);
}

Tensor& bmm_dtype_out(Tensor& out, const Tensor& self, const Tensor& mat2, ScalarType out_dtype) {
  return Operator<BmmAs>::call_out(out, self, mat2, out_dtype);
}

Tensor baddbmm(const Tensor& self, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
               const Scalar& alpha) {
  return Operator<Baddbmm>::call(self, batch1, batch2, beta, alpha);
}

Tensor& baddbmm_out(Tensor& out, const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                    const Scalar& beta, const Scalar& alpha) {
  return Operator<Baddbmm>::call_out(out, self, batch1, batch2, beta, alpha);
}

Tensor baddbmm_dtype(const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                     ScalarType out_dtype, const Scalar& beta, const Scalar& alpha) {
  return Operator<BaddbmmAs>::call(self, batch1, batch2, out_dtype, beta, alpha);
}

Tensor& baddbmm_dtype_out(Tensor& out, const Tensor& self, const Tensor& batch1,
                          const Tensor& batch2, ScalarType out_dtype, const Scalar& beta,
                          const Scalar& alpha) {
  return Operator<BaddbmmAs>::call_out(out, self, batch1, batch2, out_dtype, beta, alpha);
}

Tensor& baddbmm_(Tensor& self, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
                 const Scalar& alpha) {
  return InPlace::handle().call(self, batch1, batch2, beta, alpha);
}

}  // namespace gems
