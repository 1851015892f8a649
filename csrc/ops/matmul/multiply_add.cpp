#include "ops/matmul/multiply_add.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>

#include "dispatch/enable.h"
#include "dispatch/scalars.h"
#include "runtime/trace.h"

namespace gems::ops::matmul {
namespace {

using at::Tensor;
using dispatch::coefficient;

constexpr Index kHalvesInAVector = runtime::kVectorBytes / 2;

// Where it is a conjugate view or of another dtype, copies what is stored, and leaves it expanded.
Tensor as_addend(Tensor bias, at::ScalarType dtype) {
  if (!bias.is_conj() && bias.scalar_type() == dtype) {
    return bias;
  }
  for (int64_t d = 0; d < bias.dim(); ++d) {
    bias = bias.stride(d) == 0 ? bias.narrow(d, 0, 1) : bias;
  }
  return bias.resolve_conj().to(dtype);
}

Product product_of(Batch out, const Tensor& bias, const Tensor& a, const Tensor& b) {
  Product product{a.dim() == 3 ? a.size(0) : 1,
                  a.size(-2),
                  b.size(-1),
                  a.size(-1),
                  out,
                  as_batch(a),
                  as_batch(b),
                  as_batch(bias)};
  product.is_gram = product.a.data.address && product.b == product.a.transposed() &&
                    product.rows == product.columns && product.rows > 1 && !a.is_complex();
  return product;
}

Rival rival_for(const Tensor& a, const Tensor& bias) {
  return a.dim() == 2 && bias.defined() && bias.dim() == 1 ? Rival::kLinear : Rival::kBmm;
}

// For 16-bit elements, in a storage that starts aligned.
bool has_aligned_rows(const Tensor& matrix) {
  const auto [unit, pitch] = std::minmax({matrix.strides()[0], matrix.strides()[1]});
  return unit <= 1 && (matrix.storage_offset() | pitch * (pitch > 1)) % kHalvesInAVector == 0;
}

}  // namespace

void multiply_add(const runtime::Target& target, Tensor out, const Tensor& bias, const Tensor& a,
                  const Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  const bool has_bias = !dispatch::is_zero(beta, out.scalar_type());
  const Tensor addend = has_bias ? as_addend(bias, out.scalar_type()) : Tensor();
  Product product = product_of(as_batch(out), addend, a, b);
  product.alpha =
      product.size_k > 0 ? coefficient(alpha, a.is_neg() != b.is_neg()) : runtime::Scalar{};
  product.conjugate_a = a.is_conj();
  product.conjugate_b = b.is_conj();
  product.beta = has_bias ? coefficient(beta, addend.is_neg()) : runtime::Scalar{};
  if (multiply(target, product, rival_for(a, addend)) ||
      runtime::note_hand_over(target.is_a_step
                                  ? "cuBLAS: it is priced lower for this step"
                                  : "cuBLAS: a product of float64 or complex matrices")) {
    return;
  }
  const dispatch::Unrouted unrouted;
  const auto& self = has_bias ? addend : out;
  a.dim() == 2 ? at::addmm_out(out, self, a, b, has_bias ? beta : 0, alpha)
               : at::baddbmm_out(out, self, a, b, has_bias ? beta : 0, alpha);
}

const char* why_always_cublas(const Tensor& a, const Tensor& b) {
  const bool is_its_own = a.dim() == 2 && b.dim() == 2 && a.element_size() == 2 &&
                          has_aligned_rows(a) && has_aligned_rows(b) &&
                          b.size(1) % kHalvesInAVector == 0 &&
                          !(a.size(0) == b.size(1) && a.is_alias_of(b));
  return is_its_own ? "ATen: an aligned 16-bit product is cuBLAS's" : nullptr;
}

const char* why_cublas(const runtime::Target& target, const Tensor& out, const Tensor& bias,
                       const Tensor& a, const Tensor& b) {
  Product product = product_of({}, bias, a, b);
  if (product.results() == 0) {
    return nullptr;
  }
  const std::array sizes = {product.batches, product.rows, product.columns};
  product.out = out.defined() ? as_batch(out) : as_batch(View::fresh(sizes, a.scalar_type()));
  return why_aten(target, product, rival_for(a, bias));
}

}  // namespace gems::ops::matmul
