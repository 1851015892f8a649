// gems::mm, gems::addmm and gems::addmm_: their schemas, switches and C++ functions.
#include <ATen/ops/addmm.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "gems/gems.h"
#include "ops/matmul/operators.h"

namespace gems::ops::matmul {
namespace {

struct Matrices {
  static constexpr int64_t kRank = 2;
  static constexpr const char *product = "gems::mm", *product_node = "GemsMmBackward";
  static constexpr const char *sum = "gems::addmm", *sum_node = "GemsAddmmBackward";
  static constexpr const char* sum_in_place = "gems::addmm_";

  static Tensor atens_product(const Tensor& a, const Tensor& b) { return at::mm(a, b); }
  static Tensor atens_sum(const Tensor& bias, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha) {
    return at::addmm(bias, a, b, beta, alpha);
  }
};

using Mm = Multiply<Matrices>;
using MmAs = MultiplyAs<Matrices>;
using Addmm = MultiplyAdd<Matrices>;
using AddmmAs = MultiplyAddAs<Matrices>;
using InPlace = MultiplyAddInPlace<Matrices>;

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("mm(Tensor self, Tensor mat2) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("mm.out(Tensor self, Tensor mat2, *, Tensor(a!) out) -> Tensor(a!)");
  library.def("mm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "mm.dtype_out(Tensor self, Tensor mat2, ScalarType out_dtype, *, Tensor(a!) out) -> "
      "Tensor(a!)");
  library.def(
      "addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "addmm.out(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1, "
      "Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "addmm.dtype(Tensor self, Tensor mat1, Tensor mat2, ScalarType out_dtype, *, Scalar beta=1, "
      "Scalar alpha=1) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "addmm.dtype_out(Tensor self, Tensor mat1, Tensor mat2, ScalarType out_dtype, *, Scalar "
      "beta=1, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)");
  library.def(
      "addmm_(Tensor(a!) self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor(a!)");
  register_family<Matrices>(library);

  dispatch::OverrideFunctional<Mm>::add("mm", "aten::mm", at::cpu::mm);
  dispatch::OverrideOut<Mm>::add("mm", "aten::mm.out", at::cpu::mm_outf);
  dispatch::OverrideFunctional<Addmm>::add("addmm", "aten::addmm", at::cpu::addmm);
  dispatch::OverrideOut<Addmm>::add("addmm", "aten::addmm.out", at::cpu::addmm_outf);
  dispatch::Override<InPlace>::add("addmm", "aten::addmm_", at::cpu::addmm_);
}

}  // namespace gems::ops::matmul

namespace gems {

using namespace ops::matmul;

Tensor mm(const Tensor& self, const Tensor& mat2) { return Operator<Mm>::call(self, mat2); }

Tensor& mm_out(Tensor& out, const Tensor& self, const Tensor& mat2) {
  return Operator<Mm>::call_out(out, self, mat2);
}

Tensor mm_dtype(const Tensor& self, const Tensor& mat2, ScalarType out_dtype) {
  return Operator<MmAs>::call(self, mat2, out_dtype);
}

Tensor& mm_dtype_out(Tensor& out, const Tensor& self, const Tensor& mat2, ScalarType out_dtype) {
  return Operator<MmAs>::call_out(out, self, mat2, out_dtype);
}

Tensor addmm(const Tensor& self, const Tensor& mat1, const Tensor& mat2, const Scalar& beta,
             const Scalar& alpha) {
  return Operator<Addmm>::call(self, mat1, mat2, beta, alpha);
}

Tensor& addmm_out(Tensor& out, const Tensor& self, const Tensor& mat1, const Tensor& mat2,
                  const Scalar& beta, const Scalar& alpha) {
  return Operator<Addmm>::call_out(out, self, mat1, mat2, beta, alpha);
}

Tensor addmm_dtype(const Tensor& self, const Tensor& mat1, const Tensor& mat2, ScalarType out_dtype,
                   const Scalar& beta, const Scalar& alpha) {
  return Operator<AddmmAs>::call(self, mat1, mat2, out_dtype, beta, alpha);
}

Tensor& addmm_dtype_out(Tensor& out, const Tensor& self, const Tensor& mat1, const Tensor& mat2,
                        ScalarType out_dtype, const Scalar& beta, const Scalar& alpha) {
  return Operator<AddmmAs>::call_out(out, self, mat1, mat2, out_dtype, beta, alpha);
}

Tensor& addmm_(Tensor& self, const Tensor& mat1, const Tensor& mat2, const Scalar& beta,
               const Scalar& alpha) {
  return InPlace::handle().call(self, mat1, mat2, beta, alpha);
}

}  // namespace gems
