// The Autograd kernel and the in-place form of an operator that is
// beta * self + alpha * product(a, b). Beside what operator.h asks for, Op has:
//
//   static constexpr const char* node_name = "OpBackward";
//   static constexpr const char* in_place_name = "gems::op_";
//   static Result check_as(name, args...);  // `check`, with errors under that name
//   static constexpr const DerivativesOf<Terms>& derivatives = ...;
#pragma once

#include "dispatch/autograd.h"
#include "dispatch/derived.h"
#include "dispatch/operator.h"

namespace gems::dispatch {

// `self` is undefined where there is only the product.
struct Terms {
  using Second = const at::Tensor&;  // of the product's two arguments

  const at::Tensor &self, &a, &b;
  const c10::Scalar &beta, &alpha;

  auto tensors() const { return tensors_among(self, a, b); }

  // Each of a and b is read only by the other's gradient.
  at::Tensor a_to_save() const { return only_if(needs_grad(b), a); }
  at::Tensor b_to_save() const { return only_if(needs_grad(a), b); }
  c10::SymIntArrayRef self_sizes() const {
    return self.defined() ? self.sym_sizes() : c10::SymIntArrayRef();
  }
};

// The node's inputs.
enum Term { kSelf, kA, kB };

// An operator whose product takes other arguments has Terms of its own, with `Second` and
// `tensors`.
template <class T>
struct DerivativesOf {
  Backward (*backward)(const T& terms);
  // The result's tangent, in memory of its own. Some term has one.
  at::Tensor (*differential)(const T& terms);
};

using Derivatives = DerivativesOf<Terms>;

// `grad` summed to self's `sizes` by ATen, times beta. A sum is left in the wide type, since it may
// fit 16 bits only once it is scaled.
at::Tensor self_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta);

// The node's inputs, or none where no gradient is needed.
c10::SmallVector<at::Tensor, 4> inputs_to_record(c10::ArrayRef<const at::Tensor*> tensors);
bool any_has_a_tangent(c10::ArrayRef<const at::Tensor*> tensors);
void overwrite_tangent(const at::Tensor& self, const at::Tensor& changed);

template <class T>
at::Tensor tangent_of_sum(const DerivativesOf<T>& derivatives, const T& terms) {
  return any_has_a_tangent(terms.tensors()) ? derivatives.differential(terms) : at::Tensor();
}

// Gives `result` its place in the graph, and its tangent.
template <class T>
void record_sum(const char* node_name, const DerivativesOf<T>& derivatives,
                const std::type_identity_t<T>& terms, const at::Tensor& result) {
  if (const auto inputs = inputs_to_record(terms.tensors()); !inputs.empty()) {
    record(node_name, inputs, result, derivatives.backward(terms));
  }
  set_tangent(result, tangent_of_sum(derivatives, terms));
}

// The same where `change` overwrites `self` with the result.
template <class T>
void record_sum_in_place(const char* node_name, const DerivativesOf<T>& derivatives,
                         const std::type_identity_t<T>& terms, c10::function_ref<void()> change) {
  const at::Tensor changed = tangent_of_sum(derivatives, terms);  // first: an operand may be self
  if (const auto inputs = inputs_to_record(terms.tensors()); !inputs.empty()) {
    record_in_place(node_name, inputs, change, derivatives.backward(terms));
  } else {
    change();
  }
  overwrite_tangent(terms.self, changed);
}

template <class Op, class T = Terms>
struct ScaledSum {
  using Second = typename T::Second;
  using Tensor = at::Tensor;
  using Scalar = at::Scalar;

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& self, const Tensor& a, Second b,
                         const Scalar& beta, const Scalar& alpha) {
    const Tensor result = Operator<Op>::below_autograd(keys, self, a, b, beta, alpha);
    record_sum(Op::node_name, Op::derivatives, {self, a, b, beta, alpha}, result);
    return result;
  }

  struct InPlace {
    using Signature = Tensor&(Tensor&, const Tensor&, Second, const Scalar&, const Scalar&);
    static constexpr const char* name = Op::in_place_name;

    static const auto& handle() {
      static const auto found = find<Signature>(name);
      return found;
    }

    static void check(const Tensor& self, const Tensor& a, Second b, const Scalar& beta,
                      const Scalar& alpha) {
      check_defined(name, tensors_among(self, a, b));
      const Result result = Op::check_as(name, self, a, b, beta, alpha);
      TORCH_CHECK(self.sym_sizes() == c10::SymIntArrayRef(result.sizes), name,
                  ": self must have the product's shape, ", shape_of(result.sizes), ", but has ",
                  shape_of(self));
      check_out(name, self, result, Op::casts_to_out);
    }

    static Tensor& backend(Tensor& self, const Tensor& a, Second b, const Scalar& beta,
                           const Scalar& alpha) {
      check(self, a, b, beta, alpha);
      return Operator<Op>::into(self, a, b, beta, alpha, self);
    }

    static Tensor& autograd(c10::DispatchKeySet keys, Tensor& self, const Tensor& a, Second b,
                            const Scalar& beta, const Scalar& alpha) {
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
    derive_tensor_overload(library, c10::str(Op::name, ".out"));
    for (const char* overload : {Op::name, InPlace::name}) {
      derive_tensor_overload(library, overload);
      derive_traced_forms(library, overload);
    }
  }
};

}  // namespace gems::dispatch
