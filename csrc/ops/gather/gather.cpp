// gems::gather and gems::gather_backward: checks, gradients and registration. Each is linear in
// its first tensor, and the other's adjoint.
#include <ATen/Context.h>
#include <ATen/ops/_gather_sparse_backward.h>
#include <ATen/ops/gather.h>
#include <ATen/ops/gather_backward_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/gather_cpu_dispatch.h>

#include "dispatch/autograd.h"
#include "dispatch/operator.h"
#include "dispatch/override.h"
#include "gems/gems.h"
#include "ops/gather/layout.h"
#include "ops/gather/plan_gather.h"
#include "ops/gather/plan_gradient.h"
#include "ops/pack.h"
#include "runtime/trace.h"

namespace gems::ops::gather {
namespace {

using at::Tensor;
using dispatch::shape_of;
using dispatch::Tensors;
using dispatch::Wanted;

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

// ATen's CPU kernels read an expanded int32 index as if it were int64.
Tensor for_aten(const Tensor& index) { return index.is_cpu() ? index.to(at::kLong) : index; }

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

  static const char* why_aten(const runtime::Target& target, const Tensor& self, int64_t dim,
                              const Tensor& index, bool) {
    return index.numel() > 0 ? why_atens_gather(target, self, wrapped(dim, self), index) : nullptr;
  }

  static Tensor on_aten(const Tensor& self, int64_t dim, const Tensor& index, bool) {
    // ATen's CPU kernel lacks float8 and the wider unsigned integers.
    if (self.element_size() <= 8 && !self.is_conj() && !self.is_neg()) {
      return at::gather(self.view(bits_of(self.element_size())), dim, for_aten(index))
          .view(self.scalar_type());
    }
    return at::gather(self, dim, for_aten(index));
  }

  static Tensors backward(const Tensors& grads, const Wanted&, c10::SymIntArrayRef self_sizes,
                          int64_t dim, const Tensor& index, bool sparse_grad) {
    // Only the input's shape is needed, so the input itself is not kept alive.
    const Tensor like_self = grads[0].new_empty({}).expand_symint(self_sizes);
    return {gems::gather_backward(grads[0], like_self, dim, index, sparse_grad)};
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& self, int64_t dim,
                         const Tensor& index, bool sparse_grad) {
    const Tensor result =
        dispatch::Operator<Gather>::below_autograd(keys, self, dim, index, sparse_grad);
    if (dispatch::needs_grad(self)) {
      dispatch::record("GemsGatherBackward", self, result,
                       dispatch::save<backward>(self.sym_sizes(), dim, index, sparse_grad));
    }
    if (const Tensor tangent = dispatch::tangent(self); tangent.defined()) {
      dispatch::set_tangent(result, gems::gather(tangent, dim, index, sparse_grad));
    }
    return result;
  }
};

struct GatherBackward {
  static constexpr const char* name = "gems::gather_backward";
  static constexpr auto routed = gems::gather_backward;

  static auto tensors_read(const Tensor& grad, const Tensor&, int64_t, const Tensor& index, bool) {
    return dispatch::tensors_among(grad, index);
  }

  static dispatch::Result check(const Tensor& grad, const Tensor& self, int64_t dim,
                                const Tensor& index, bool) {
    check_index(name, self, dim, index);
    dispatch::check_inexact(name, grad.scalar_type());
    TORCH_CHECK(grad.sym_sizes() == index.sym_sizes(), name,
                ": expected a gradient of the index's shape, ", shape_of(index), ", got ",
                shape_of(grad));
    return {c10::SymDimVector(self.sym_sizes()), grad.scalar_type()};
  }

  // Null unless ATen forms the sums even when gems is called by name.
  static const char* why_atens_sums(bool sparse_grad) {
    return sparse_grad                                     ? "ATen: a sparse gradient"
           : at::globalContext().deterministicAlgorithms() ? "ATen: a sort, in deterministic mode"
                                                           : nullptr;
  }

  static const char* why_aten(const runtime::Target& target, const Tensor& grad, const Tensor& self,
                              int64_t dim, const Tensor& index, bool sparse_grad) {
    if (const char* account = why_atens_sums(sparse_grad)) {
      return account;
    }
    return index.numel() > 0
               ? why_atens_scatter(target, self.sizes(), grad, wrapped(dim, self), index)
               : nullptr;
  }

  // Neither of its routes refuses a negative index.
  static Tensor atens_sums(const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                           bool sparse_grad) {
    if (sparse_grad) {
      // A clone, or the result would share grad's memory.
      return at::_gather_sparse_backward(self, wrapped(dim, self), index.to(at::kLong),
                                         grad.clone(at::MemoryFormat::Contiguous));
    }
    return grad.new_zeros_symint(self.sym_sizes()).scatter_add_(dim, for_aten(index), grad);
  }

  static Tensor on_aten(const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                        bool sparse_grad) {
    if (sparse_grad) {
      // For its range check.
      at::gather(grad.new_empty({}).expand(self.sizes()), dim, for_aten(index));
    }
    return atens_sums(grad, self, dim, index, sparse_grad);
  }

  static Tensor on_meta(const dispatch::Result& result, const Tensor& grad, const Tensor& self,
                        int64_t dim, const Tensor& index, bool sparse_grad) {
    return sparse_grad ? atens_sums(grad, self, dim, index, sparse_grad)
                       : dispatch::allocate(result, grad.device());
  }

  static Tensor compute(const runtime::Target& target, const dispatch::Result& result,
                        const Tensor& grad, const Tensor& self, int64_t dim, const Tensor& index,
                        bool sparse_grad) {
    if (index.numel() == 0) {
      return atens_sums(grad, self, dim, index, sparse_grad);
    }
    const Tensor picks = index.resolve_neg();
    if (const char* account = why_atens_sums(sparse_grad)) {
      check_indices(target, picks, size_along(self.sizes(), wrapped(dim, self)));
      return runtime::note_hand_over(account) ? grad.new_empty({}).expand(self.sizes())
                                              : atens_sums(grad, self, dim, picks, sparse_grad);
    }
    const Tensor out = dispatch::allocate(result, grad.device());
    scatter_sums(target, out, grad, wrapped(dim, self), picks);
    apply_view(out, grad);
    return out;
  }

  static Tensors backward(const Tensors& grads, const Wanted&, int64_t dim, const Tensor& index) {
    return {gems::gather(grads[0].is_sparse() ? grads[0].to_dense() : grads[0], dim, index)};
  }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& self,
                         int64_t dim, const Tensor& index, bool sparse_grad) {
    const Tensor result = dispatch::Operator<GatherBackward>::below_autograd(keys, grad, self, dim,
                                                                             index, sparse_grad);
    if (dispatch::needs_grad(grad)) {
      dispatch::record("GemsGatherBackwardBackward", grad, result,
                       dispatch::save<backward>(dim, index));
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
  dispatch::Operator<GatherBackward>::register_kernels(library);
  library.impl("gather_backward", c10::DispatchKey::Autograd, TORCH_FN(GatherBackward::autograd));

  dispatch::take_views(library, {"gather", "gather.out", "gather_backward"},
                       {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});

  dispatch::OverrideFunctional<Gather>::add("gather", "aten::gather", at::cpu::gather);
  dispatch::OverrideOut<Gather>::add("gather", "aten::gather.out", at::cpu::gather_outf);
  dispatch::OverrideFunctional<GatherBackward, at::compositeimplicitautograd::gather_backward>::add(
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
  return dispatch::Operator<ops::gather::GatherBackward>::call(grad, self, dim, index, sparse_grad);
}

}  // namespace gems
