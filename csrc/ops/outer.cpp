// gems::outer: the Kronecker product of a column and a row, on kron's kernels.
#include <ATen/ops/outer.h>
#include <ATen/ops/outer_compositeimplicitautograd_dispatch.h>

#include "dispatch/bilinear.h"
#include "dispatch/override.h"
#include "gems/gems.h"
#include "ops/kron/gradients.h"
#include "ops/kron/kron.h"
#include "ops/kron/multiply.h"

namespace gems::ops {
namespace {

struct Outer {
  static constexpr const char* name = "gems::outer";
  static constexpr const char* node_name = "GemsOuterBackward";
  static constexpr bool casts_to_out = true;

  static dispatch::Result check(const at::Tensor& self, const at::Tensor& vec2) {
    TORCH_CHECK(self.dim() == 1 && vec2.dim() == 1, name, ": expected two vectors, got shapes ",
                dispatch::shape_of(self), " and ", dispatch::shape_of(vec2));
    return kron::promoted_result(name, {self.sym_size(0), vec2.sym_size(0)}, self, vec2);
  }

  static void run(const runtime::Target& target, const at::Tensor& out, const at::Tensor& self,
                  const at::Tensor& vec2) {
    kron::multiply(target, out, self, vec2, /*a_trailing=*/1);
  }

  static at::Tensor on_aten(const at::Tensor& self, const at::Tensor& vec2) {
    // Cast first: ATen's CPU kernel would multiply by a single element without rounding it.
    const at::ScalarType dtype = c10::promoteTypes(self.scalar_type(), vec2.scalar_type());
    return at::outer(self.to(dtype), vec2.to(dtype));
  }

  // With a gradient, it saves the tensors that ATen's does, for the reason that kron's does.
  static at::Tensor routed(const at::Tensor& self, const at::Tensor& vec2) {
    return dispatch::needs_grad(vec2) ? gems::kron(self.unsqueeze(1), vec2)
                                      : gems::outer(self, vec2);
  }

  static const char* why_aten(const runtime::Target& target, const at::Tensor& self,
                              const at::Tensor& vec2) {
    return kron::why_aten(target, {self.size(0), vec2.size(0)}, self, vec2, /*a_trailing=*/1);
  }

  static dispatch::Tensors backward(const at::Tensor& grad, const at::Tensor& self,
                                    const at::Tensor& vec2, c10::SymIntArrayRef self_sizes,
                                    c10::SymIntArrayRef vec2_sizes) {
    const at::Tensor column = self.defined() ? self.unsqueeze(1) : self;
    dispatch::Tensors grads = kron::gradients(grad, column, vec2, {self_sizes[0], 1}, vec2_sizes);
    if (grads[0].defined()) {
      grads[0] = grads[0].squeeze(1);
    }
    return grads;
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("outer(Tensor self, Tensor vec2) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("outer.out(Tensor self, Tensor vec2, *, Tensor(a!) out) -> Tensor(a!)");
  dispatch::Operator<Outer>::register_kernels(library);
  library.impl("outer", c10::DispatchKey::Autograd, TORCH_FN(dispatch::bilinear_autograd<Outer>));

  namespace composite = at::compositeimplicitautograd;
  dispatch::OverrideFunctional<Outer, composite::outer>::add("outer", "aten::outer");
  dispatch::OverrideOut<Outer, composite::outer_outf>::add("outer", "aten::outer.out");
}

}  // namespace gems::ops

namespace gems {

at::Tensor outer(const at::Tensor& self, const at::Tensor& vec2) {
  return dispatch::Operator<ops::Outer>::call(self, vec2);
}

at::Tensor& outer_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec2) {
  return dispatch::Operator<ops::Outer>::call_out(out, self, vec2);
}

}  // namespace gems
