// gems::mv: checks, gradient, autocast and registration.
#include <ATen/autocast_mode.h>
#include <ATen/ops/mv.h>

#include "dispatch/bilinear.h"
#include "gems/gems.h"
#include "ops/mv/product.h"

namespace gems::ops::mv {
namespace {

using dispatch::shape_of;

struct Mv {
  static constexpr const char* name = "gems::mv";
  static constexpr const char* node_name = "GemsMvBackward";
  static constexpr bool casts_to_out = false;

  static dispatch::Result check(const at::Tensor& self, const at::Tensor& vec) {
    TORCH_CHECK(self.dim() == 2 && vec.dim() == 1, name,
                ": expected a matrix and a vector, got shapes ", shape_of(self), " and ",
                shape_of(vec));
    TORCH_SYM_CHECK(self.sym_size(1).sym_eq(vec.sym_size(0)), name, ": size mismatch, got matrix ",
                    shape_of(self), " and vector ", shape_of(vec));
    TORCH_CHECK(self.scalar_type() == vec.scalar_type(), name, ": expected one dtype, got a ",
                self.scalar_type(), " matrix and a ", vec.scalar_type(), " vector");
    dispatch::check_inexact(name, self.scalar_type());
    return {{self.sym_size(0)}, self.scalar_type()};
  }

  static constexpr auto run = multiply;

  static at::Tensor on_aten(const at::Tensor& self, const at::Tensor& vec) {
    return at::mv(self, vec);
  }

  static dispatch::Tensors backward(const at::Tensor& grad, const at::Tensor& self,
                                    const at::Tensor& vec, c10::SymIntArrayRef,
                                    c10::SymIntArrayRef) {
    // The read goes first: writing the matrix's gradient would push the matrix out of the cache.
    at::Tensor vec_grad = self.defined() ? gems::mv(self.mH(), grad) : at::Tensor();
    return {vec.defined() ? gems::outer(grad, vec.conj()) : at::Tensor(), std::move(vec_grad)};
  }
};

// PyTorch autocasts mv on CUDA only.
at::Tensor autocast(const at::Tensor& self, const at::Tensor& vec) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::AutocastCUDA);
  const at::ScalarType dtype = at::autocast::get_autocast_dtype(at::kCUDA);
  return gems::mv(at::autocast::cached_cast(dtype, self), at::autocast::cached_cast(dtype, vec));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("mv(Tensor self, Tensor vec) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("mv.out(Tensor self, Tensor vec, *, Tensor(a!) out) -> Tensor(a!)");
  dispatch::Operator<Mv>::register_kernels(library);
  library.impl("mv", c10::DispatchKey::Autograd, TORCH_FN(dispatch::bilinear_autograd<Mv>));
  library.impl("mv", c10::DispatchKey::AutocastCUDA, TORCH_FN(autocast));
  // The dispatcher would resolve these views by copying the matrix.
  for (const char* overload : {"mv", "mv.out"}) {
    library.impl(overload, c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
    library.impl(overload, c10::DispatchKey::Negative, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace gems::ops::mv

namespace gems {

at::Tensor mv(const at::Tensor& self, const at::Tensor& vec) {
  return dispatch::Operator<ops::mv::Mv>::call(self, vec);
}

at::Tensor& mv_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec) {
  return dispatch::Operator<ops::mv::Mv>::call_out(out, self, vec);
}

}  // namespace gems
