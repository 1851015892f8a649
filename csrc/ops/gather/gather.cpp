// gems::gather and gems::gather_backward: checks, gradients and registration. Each is linear in
// its first tensor, and the other's adjoint.
#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_gather_sparse_backward.h>
#include <ATen/ops/gather.h>
#include <ATen/ops/gather_backward_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/gather_cpu_dispatch.h>

#include "dispatch/autograd.h"
#include "dispatch/operator.h"
#include "dispatch/override.h"
#include "gems/gems.h"
#include "ops/gather/backward.h"
#include "ops/gather/forward.h"
#include "ops/gather/layout.h"
#include "runtime/switches.h"

namespace gems::ops::gather {
namespace {

using at::Tensor;
using dispatch::shape_of;
using dispatch::Tensors;

// A 0-dim tensor counts as 1-D.
int64_t rank_of(const Tensor& tensor) { return std::max<int64_t>(tensor.dim(), 1); }

int64_t wrapped(int64_t dim, const Tensor& self) { return dim < 0 ? dim + rank_of(self) : dim; }

void check_index(const char* op, const Tensor& self, int64_t dim, const Tensor& index) {
  const int64_t rank = rank_of(self);
  TORCH_CHECK_INDEX(-rank <= dim && dim < rank, op, ": dim ", dim,
                    " is out of range for an input of shape ", shape_of(self));
  if (TORCH_GUARD_OR_FALSE(index.sym_numel().sym_eq(0))) {
    return;  // as in PyTorch
  }
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt, op,
              ": expected an index of dtype int32 or int64, got ", index.scalar_type());
  TORCH_CHECK(rank_of(index) == rank, op, ": expected an index of the input's rank, got shapes ",
              shape_of(index), " and ", shape_of(self));
  for (int64_t d = 0; d < rank; ++d) {
    if (d != wrapped(dim, self)) {
      TORCH_SYM_CHECK(index.sym_size(d).sym_le(self.sym_size(d)), op, ": an index of shape ",
                      shape_of(index), " is larger than the input, ", shape_of(self),
                      ", in dimension ", d);
    }
  }
}

// The kernels move a view's bits, so its conjugation and sign are applied to what they wrote.
void apply_view(const Tensor& result, const Tensor& view) {
  if (view.is_conj()) {
    result.conj_physical_();
  }
  if (view.is_neg()) {
    result.neg_();
  }
}

struct Gather {
  static constexpr const char* name = "gems::gather";
  static constexpr bool casts_to_out = false;

  static dispatch::Result check(const Tensor& self, int64_t dim, const Tensor& index, bool) {
    check_index(name, self, dim, index);
    return {c10::SymDimVector(index.sym_sizes()), self.scalar_type()};
  }

  static void run(const runtime::Target& target, const Tensor& out, const Tensor& self, int64_t dim,
                  const Tensor& index, bool) {
    copy_elements(target, out, self, wrapped(dim, self),
                  index.is_neg() ? index.resolve_neg() : index);
    apply_view(out, self);
  }

  static Tensor on_aten(const Tensor& self, int64_t dim, const Tensor& index, bool) {
    // ATen's CPU kernel lacks float8 and the wider unsigned integers.
    if (self.element_size() <= 8 && !self.is_conj() && !self.is_neg()) {
      return at::gather(self.view(bits_of(self.element_size())), dim, index)
          .view(self.scalar_type());
    }
    return at::gather(self, dim, index);
  }

  static Tensors backward(const Tensors& grads, const dispatch::Saved& saved) {
    // Only the input's shape is needed, so the input itself is not kept alive.
    const Tensor like_self = grads[0].new_empty({}).expand_symint(saved.sizes[0]);
    return {gems::gather_backward(grads[0], like_self, saved.scalars[0].toLong(), saved.tensors[0],
                                  saved.scalars[1].toBool())};
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& self, int64_t dim,
                         const Tensor& index, bool sparse_grad) {
    const Tensor result =
        dispatch::Operator<Gather>::below_autograd(keys, self, dim, index, sparse_grad);
    if (dispatch::needs_grad(self)) {
      dispatch::record("GemsGatherBackward", backward, self, result, index, self.sym_sizes(),
                       {dim, sparse_grad});
    }
    if (const Tensor tangent = dispatch::tangent(self); tangent.defined()) {
      dispatch::set_tangent(result, gems::gather(tangent, dim, index, sparse_grad));
    }
    return result;
  }
};

struct GatherBackward {
  using Signature = Tensor(const Tensor&, const Tensor&, int64_t, const Tensor&, bool);
  static constexpr const char* name = "gems::gather_backward";
  static constexpr auto call = gems::gather_backward;

  static const auto& handle() {
    static const auto found = dispatch::find<Signature>(name);
    return found;
  }

  static void check(const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                    bool) {
    check_index(name, self, dim, index);
    dispatch::check_inexact(name, grad.scalar_type());
    TORCH_CHECK(grad.sym_sizes() == index.sym_sizes(), name,
                ": expected a gradient of the index's shape, ", shape_of(index), ", got ",
                shape_of(grad));
  }

  // Null unless ATen forms the sums even when gems is called by name.
  static const char* why_atens_sums(bool sparse_grad) {
    return sparse_grad                                     ? "ATen: a sparse gradient"
           : at::globalContext().deterministicAlgorithms() ? "ATen: a sort, in deterministic mode"
                                                           : nullptr;
  }

  static const char* why_aten(const runtime::Target&, const Tensor& grad, const Tensor& self,
                              int64_t dim, const Tensor& index, bool sparse_grad) {
    if (const char* account = why_atens_sums(sparse_grad)) {
      return account;
    }
    return outgrows_the_cache(grad, self, wrapped(dim, self), index)
               ? "ATen: it needs no fp32 copy of this large 16-bit gradient"
               : nullptr;
  }

  static Tensor on_aten(const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                        bool sparse_grad) {
    if (sparse_grad) {
      // A clone, or the result would share grad's memory.
      return at::_gather_sparse_backward(self, dim, index.to(at::kLong),
                                         grad.clone(at::MemoryFormat::Contiguous));
    }
    return grad.new_zeros_symint(self.sym_sizes()).scatter_add_(dim, index, grad);
  }

  static Tensor compute(const runtime::Target& target, const Tensor& grad, const Tensor& self,
                        int64_t dim, const Tensor& index, bool sparse_grad) {
    if (const char* account = why_atens_sums(sparse_grad)) {
      // Neither of ATen's routes refuses a negative index.
      check_indices(target, index, size_along(self, dim));
      if (runtime::note_hand_over(account)) {
        return grad.new_empty({}).expand(self.sizes());
      }
      return on_aten(grad, self, dim, index, sparse_grad);
    }
    const Tensor out = dispatch::allocate(self.sym_sizes(), grad.scalar_type(), grad.device());
    scatter_sums(target, out, grad, dim, index);
    apply_view(out, grad);
    return out;
  }

  static Tensor backend(const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                        bool sparse_grad) {
    const c10::Device device = dispatch::common_device(name, {&grad, &index});
    check(grad, self, dim, index, sparse_grad);
    if (device.is_meta() && !sparse_grad) {
      return dispatch::allocate(self.sym_sizes(), grad.scalar_type(), device);
    }
    const dispatch::LoggedCall logged(name, grad, self, dim, index);
    const c10::DeviceGuard guard(device);
    const auto target = device.is_meta() ? std::nullopt : runtime::find_target(name, device);
    return dispatch::on_behalf_of(name, [&] {
      if (!target && sparse_grad && !device.is_meta()) {
        at::gather(grad.new_empty({}).expand(self.sizes()), dim, index);  // for its range check
      }
      return target && index.numel() > 0
                 ? compute(*target, grad, self, wrapped(dim, self), index.resolve_neg(),
                           sparse_grad)
                 : on_aten(grad, self, wrapped(dim, self), index, sparse_grad);
    });
  }

  static Tensors backward(const Tensors& grads, const dispatch::Saved& saved) {
    const Tensor dense = grads[0].is_sparse() ? grads[0].to_dense() : grads[0];
    return {gems::gather(dense, saved.scalars[0].toLong(), saved.tensors[0])};
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& self,
                         int64_t dim, const Tensor& index, bool sparse_grad) {
    Tensor result;
    {
      const at::AutoDispatchBelowADInplaceOrView below;
      result = handle().redispatch(keys & c10::after_autograd_keyset, grad, self, dim, index,
                                   sparse_grad);
    }
    if (dispatch::needs_grad(grad)) {
      dispatch::record("GemsGatherBackwardBackward", backward, grad, result, index, {}, {dim});
    }
    if (const Tensor tangent = dispatch::tangent(grad); tangent.defined()) {
      dispatch::set_tangent(
          result, gems::gather_backward(tangent, dispatch::primal(self), dim, index, sparse_grad));
    }
    return result;
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "gather.out(Tensor self, int dim, Tensor index, *, bool sparse_grad=False, Tensor(a!) out) "
      "-> Tensor(a!)");
  dispatch::Operator<Gather>::register_kernels(library);
  library.impl("gather", c10::DispatchKey::Autograd, TORCH_FN(Gather::autograd));

  library.def(
      "gather_backward(Tensor grad, Tensor self, int dim, Tensor index, bool sparse_grad) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
  dispatch::register_backends(library, GatherBackward::name, TORCH_FN(GatherBackward::backend));
  library.impl("gather_backward", c10::DispatchKey::Autograd, TORCH_FN(GatherBackward::autograd));

  dispatch::take_views(library, {"gather", "gather.out", "gather_backward"},
                       {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});

  dispatch::OverrideFunctional<Gather>::add("gather", "aten::gather", at::cpu::gather);
  dispatch::OverrideOut<Gather>::add("gather", "aten::gather.out", at::cpu::gather_outf);
  dispatch::Override<GatherBackward, at::compositeimplicitautograd::gather_backward>::add(
      "gather", "aten::gather_backward");
}

}  // namespace gems::ops::gather

namespace gems {

using Gather = dispatch::Operator<ops::gather::Gather>;

at::Tensor gather(const at::Tensor& self, int64_t dim, const at::Tensor& index, bool sparse_grad) {
  return Gather::call(self, dim, index, sparse_grad);
}

at::Tensor& gather_out(at::Tensor& out, const at::Tensor& self, int64_t dim,
                       const at::Tensor& index, bool sparse_grad) {
  return Gather::call_out(out, self, dim, index, sparse_grad);
}

at::Tensor gather_backward(const at::Tensor& grad, const at::Tensor& self, int64_t dim,
                           const at::Tensor& index, bool sparse_grad) {
  return ops::gather::GatherBackward::handle().call(grad, self, dim, index, sparse_grad);
}

}  // namespace gems
