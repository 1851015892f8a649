// The Autograd kernel of an operator that is linear in each of its two tensors. Beside what
// operator.h asks for, Op has:
//
//   static constexpr const char* node_name = "OpBackward";
//   static Tensors backward(grad, a, b, a_sizes, b_sizes);
//
// Each input's gradient reads the other input, which is undefined if that gradient is not wanted.
#pragma once

#include "dispatch/autograd.h"
#include "dispatch/operator.h"

namespace gems::dispatch {

// b is saved before a, as ATen's mul does it: see kron's `routed`.
template <class Op>
Tensors bilinear_formula(const Tensors& grads, const Wanted& wanted, const at::Tensor& b,
                         const at::Tensor& a, c10::SymIntArrayRef a_sizes,
                         c10::SymIntArrayRef b_sizes) {
  enum { kA, kB };
  return Op::backward(grads[0], only_if(wanted[kB], a), only_if(wanted[kA], b), a_sizes, b_sizes);
}

// Op(da, b) + Op(a, db), leaving out the terms whose change is undefined.
template <class Op>
at::Tensor differential(const at::Tensor& a, const at::Tensor& da, const at::Tensor& b,
                        const at::Tensor& db) {
  return sum_of(da.defined() ? Operator<Op>::call(da, b) : at::Tensor(),
                db.defined() ? Operator<Op>::call(a, db) : at::Tensor());
}

template <class Op>
at::Tensor bilinear_autograd(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor result = Operator<Op>::below_autograd(keys, a, b);
  if (needs_grad(a) || needs_grad(b)) {
    record(Op::node_name, {a, b}, result,
           save<bilinear_formula<Op>>(only_if(needs_grad(a), b), only_if(needs_grad(b), a),
                                      a.sym_sizes(), b.sym_sizes()));
  }
  const at::Tensor da = tangent(a), db = tangent(b);
  if (da.defined() || db.defined()) {
    set_tangent(result, differential<Op>(primal(a), da, primal(b), db));
  }
  return result;
}

}  // namespace gems::dispatch
