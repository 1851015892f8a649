// gems::bkron: checks and registration.
#include "dispatch/bilinear.h"
#include "gems/gems.h"
#include "ops/kron/gradients.h"
#include "ops/kron/kron.h"
#include "ops/kron/multiply.h"

namespace gems::ops::kron {
namespace {

using at::Tensor;
using dispatch::shape_of;
using Sizes = c10::SymIntArrayRef;

struct Bkron {
  static constexpr const char* name = "gems::bkron";
  static constexpr const char* node_name = "GemsBkronBackward";
  static constexpr bool casts_to_out = true;

  static dispatch::Result check(const Tensor& a, const Tensor& b) {
    TORCH_CHECK(a.dim() >= 2 && b.dim() >= 2, name,
                ": expected matrices or batches of them, got shapes ", shape_of(a), " and ",
                shape_of(b));
    const Sizes left = a.sym_sizes(), right = b.sym_sizes();
    c10::SymDimVector sizes =
        product_sizes(name, left.slice(left.size() - 2), right.slice(right.size() - 2));
    TORCH_CHECK(broadcast_batch(sizes, 2, a) && broadcast_batch(sizes, 2, b), name,
                ": the leading dimensions of shapes ", shape_of(a), " and ", shape_of(b),
                " do not broadcast");
    return promoted_result(name, std::move(sizes), a, b);
  }

  static constexpr auto run = multiply_batches;

  static Tensor on_aten(const Tensor& a, const Tensor& b) {
    const dispatch::Result result = check(a, b);
    const Tensor left = a.to(result.dtype).unsqueeze(-1).unsqueeze(-3);
    return left.mul(b.to(result.dtype).unsqueeze(-2).unsqueeze(-4)).reshape_symint(result.sizes);
  }

  static constexpr auto backward = batch_gradients;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("bkron(Tensor a, Tensor b) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("bkron.out(Tensor a, Tensor b, *, Tensor(a!) out) -> Tensor(a!)");
  dispatch::Operator<Bkron>::register_kernels(library);
  library.impl("bkron", c10::DispatchKey::Autograd, TORCH_FN(dispatch::bilinear_autograd<Bkron>));
}

}  // namespace gems::ops::kron

namespace gems {

at::Tensor bkron(const at::Tensor& a, const at::Tensor& b) {
  return dispatch::Operator<ops::kron::Bkron>::call(a, b);
}

at::Tensor& bkron_out(at::Tensor& out, const at::Tensor& a, const at::Tensor& b) {
  return dispatch::Operator<ops::kron::Bkron>::call_out(out, a, b);
}

}  // namespace gems
