// The Autograd kernel and the in-place form of an operator that is
// beta * self + alpha * product(a, b). Beside what operator.h asks for, Op has:
//
//   static constexpr const char* node_name = "OpBackward";
//   static constexpr const char* in_place_name = "gems::op_";
//   static Result check_as(name, args...);  // `check`, with errors under that name
//   static constexpr const Derivatives& derivatives = ...;
#pragma once

#include "dispatch/autograd.h"
#include "dispatch/operator.h"

namespace gems::dispatch {

// `self` is undefined where there is only the product.
struct Terms {
  const at::Tensor &self, &a, &b;
  const c10::Scalar &beta, &alpha;

  // Each of a and b is read only by the other's gradient.
  at::Tensor a_to_save() const { return only_if(needs_grad(b), a); }
  at::Tensor b_to_save() const { return only_if(needs_grad(a), b); }
  c10::SymIntArrayRef self_sizes() const {
    return self.defined() ? self.sym_sizes() : c10::SymIntArrayRef();
  }
};

// The node's inputs.
enum Term { kSelf, kA, kB };

struct Derivatives {
  Backward (*backward)(const Terms& terms);
  // The result's tangent, in memory of its own. Some term has one.
  at::Tensor (*differential)(const Terms& terms);
};

// `grad` summed to self's `sizes` by ATen, times beta. A sum is left in the wide type, since it may
// fit 16 bits only once it is scaled.
at::Tensor self_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta);

// Gives `result` its place in the graph, and its tangent.
void record_sum(const char* node_name, const Derivatives& derivatives, const Terms& terms,
                const at::Tensor& result);
// The same where `change` overwrites `self` with the result.
void record_sum_in_place(const char* node_name, const Derivatives& derivatives, const Terms& terms,
                         c10::function_ref<void()> change);

template <class Op>
struct ScaledSum {
  using Tensor = at::Tensor;
  using Scalar = at::Scalar;

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& self, const Tensor& a,
                         const Tensor& b, const Scalar& beta, const Scalar& alpha) {
    const Tensor result = Operator<Op>::below_autograd(keys, self, a, b, beta, alpha);
    record_sum(Op::node_name, Op::derivatives, {self, a, b, beta, alpha}, result);
    return result;
  }

  struct InPlace {
    using Signature = Tensor&(Tensor&, const Tensor&, const Tensor&, const Scalar&, const Scalar&);
    static constexpr const char* name = Op::in_place_name;

    static const auto& handle() {
      static const auto found = find<Signature>(name);
      return found;
    }

    static void check(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                      const Scalar& alpha) {
      const Result result = Op::check_as(name, self, a, b, beta, alpha);
      TORCH_CHECK(self.sym_sizes() == c10::SymIntArrayRef(result.sizes), name,
                  ": self must have the product's shape, ", shape_of(result.sizes), ", but has ",
                  shape_of(self));
      check_out(name, self, result, Op::casts_to_out);
    }

    static Tensor& backend(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                           const Scalar& alpha) {
      check(self, a, b, beta, alpha);
      return Operator<Op>::into(self, a, b, beta, alpha, self);
    }

    static Tensor& autograd(c10::DispatchKeySet keys, Tensor& self, const Tensor& a,
                            const Tensor& b, const Scalar& beta, const Scalar& alpha) {
      // The node reads the operands' strides before the change.
      check(self, a, b, beta, alpha);
      on_behalf_of(name, [&] {
        record_sum_in_place(Op::node_name, Op::derivatives, {self, a, b, beta, alpha}, [&] {
          const at::AutoDispatchBelowAutograd below;
          handle().redispatch(keys & c10::after_autograd_keyset, self, a, b, beta, alpha);
        });
      });
      return self;
    }
  };

  // Every kernel of the operator, its `.out` overload and its in-place form.
  static void register_kernels(torch::Library& library) {
    Operator<Op>::register_kernels(library);
    library.impl(Op::name, c10::DispatchKey::Autograd, TORCH_FN(autograd));
    register_backends(library, InPlace::name, TORCH_FN(InPlace::backend));
    register_write_kernels(library, InPlace::name);
    library.impl(InPlace::name, c10::DispatchKey::Autograd, TORCH_FN(InPlace::autograd));
  }
};

}  // namespace gems::dispatch
