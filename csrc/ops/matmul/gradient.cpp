#include "ops/matmul/gradient.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "dispatch/scalars.h"
#include "gems/gems.h"

namespace gems::ops::matmul {
namespace {

using dispatch::is_one;
using dispatch::is_single;
using dispatch::primal;
using dispatch::scaled;
using dispatch::sum_of;
using dispatch::tangent;
using dispatch::Tensors;
using dispatch::Terms;

// A scaled product, laid out by columns if the operand whose gradient it is was: whatever
// transposed that operand then gets a contiguous gradient.
at::Tensor gradient(const at::Tensor& a, const at::Tensor& b, const c10::Scalar& alpha,
                    bool column_major) {
  return column_major ? scaled_product(b.mT(), a.mT(), alpha).mT() : scaled_product(a, b, alpha);
}

at::Tensor scaled_product_in_fp32(const at::Tensor& a, const at::Tensor& b,
                                  const c10::Scalar& alpha) {
  return (a.dim() == 2 ? addmm_dtype : baddbmm_dtype)(a.new_empty({}), a, b, at::kFloat, 0, alpha);
}

bool is_column_major(const at::Tensor& operand) {
  return TORCH_GUARD_OR_FALSE(operand.sym_stride(-2).sym_eq(1)) &&
         TORCH_GUARD_OR_FALSE(operand.sym_stride(-1).sym_gt(1));
}

// Whether dimensions `dims` of the tensor can be seen as one.
bool merges(const at::Tensor& tensor, c10::IntArrayRef dims) {
  const auto apart = [&](int64_t outer, int64_t inner) {
    return !TORCH_GUARD_OR_FALSE(
        tensor.sym_stride(outer).sym_eq(tensor.sym_size(inner) * tensor.sym_stride(inner)));
  };
  return std::adjacent_find(dims.begin(), dims.end(), apart) == dims.end();
}

Tensors formula(const Tensors& grads, const dispatch::Wanted& wanted, const at::Tensor& a,
                const at::Tensor& b, c10::SymIntArrayRef bias_sizes, const c10::Scalar& beta,
                const c10::Scalar& alpha, bool a_by_columns, bool b_by_columns) {
  using enum dispatch::Term;
  const at::Tensor &grad = grads[0], &operand = a.defined() ? a : b, none;
  // It is fp32 beside 16 bits where the call had an out_dtype.
  const bool is_wider = operand.defined() && grad.itemsize() > operand.itemsize();
  const at::Tensor narrow = is_wider ? grad.to(operand.scalar_type()) : grad;
  return {wanted[kSelf] ? bias_gradient(grad, bias_sizes, beta.conj()) : none,
          wanted[kA] ? gradient(narrow, b.mH(), alpha.conj(), a_by_columns) : none,
          wanted[kB] ? gradient(a.mH(), narrow, alpha.conj(), b_by_columns) : none};
}

dispatch::Backward backward(const Terms& terms) {
  return dispatch::save<formula>(terms.a_to_save(), terms.b_to_save(), terms.self_sizes(),
                                 terms.beta, terms.alpha, is_column_major(terms.a),
                                 is_column_major(terms.b));
}

template <bool kInFp32>
at::Tensor differential(const Terms& terms) {
  const auto multiply = kInFp32 ? scaled_product_in_fp32 : scaled_product;
  const at::Tensor da = tangent(terms.a), db = tangent(terms.b), dbias = tangent(terms.self);
  at::Tensor sum;
  if (dbias.defined()) {
    c10::SymDimVector sizes(terms.a.sym_sizes());
    sizes.back() = terms.b.sym_size(-1);
    // A copy, since the result's tangent may be changed in place.
    sum = scaled(kInFp32 ? dbias.to(at::kFloat) : dbias, terms.beta).expand_symint(sizes).clone();
  }
  if (da.defined()) {
    sum = sum_of(sum, multiply(da, primal(terms.b), terms.alpha));
  }
  if (db.defined()) {
    sum = sum_of(sum, multiply(primal(terms.a), db, terms.alpha));
  }
  return sum;
}

}  // namespace

const dispatch::Derivatives kDerivatives{backward, differential<false>};

const dispatch::Derivatives& derivatives_into(at::ScalarType dtype) {
  static constexpr dispatch::Derivatives kInFp32{backward, differential<true>};
  return dtype == at::kFloat ? kInFp32 : kDerivatives;
}

at::Tensor scaled_product(const at::Tensor& a, const at::Tensor& b, const c10::Scalar& alpha) {
  const bool is_batched = a.dim() == 3;
  return is_one(alpha)
             ? (is_batched ? gems::bmm : gems::mm)(a, b)
             : (is_batched ? gems::baddbmm : gems::addmm)(a.new_empty({}), a, b, 0, alpha);
}

at::Tensor bias_gradient(const at::Tensor& grad, c10::SymIntArrayRef sizes,
                         const c10::Scalar& beta) {
  const auto missing = grad.dim() - static_cast<int64_t>(sizes.size());
  c10::DimVector order, summed;
  c10::SymDimVector matrices(2, 1);  // the kept sizes, as a batch size and a number of rows
  c10::SymInt terms = 1;
  for (int64_t d = 0; d < grad.dim(); ++d) {
    if ((d < missing || is_single(sizes[d - missing])) && !is_single(grad.sym_size(d))) {
      summed.push_back(d);
      terms *= grad.sym_size(d);
    } else {
      order.push_back(d);
      matrices = {matrices[1], grad.sym_size(d)};
    }
  }
  // Compilers, vmap and DTensor know more about a sum than about the product below.
  if (summed.empty() || grad.is_complex() || at::isTensorSubclassLike(grad) ||
      !merges(grad, summed)) {
    return dispatch::self_gradient(grad, sizes, beta);
  }
  // A product with ones. ATen's sum is slower, and may take as much scratch as the gradient's size.
  const dispatch::WithoutAutocast in_the_gradients_dtype;
  order.append(summed);
  const at::Tensor rows = grad.permute(order).reshape_symint({matrices[0], matrices[1], terms});
  const at::Tensor ones = grad.new_ones({}).expand_symint({matrices[0], terms, 1});
  return scaled_product(rows, ones, beta).reshape_symint(sizes);
}

}  // namespace gems::ops::matmul
