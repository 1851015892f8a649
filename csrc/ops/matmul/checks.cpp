#include "ops/matmul/checks.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>

#include "dispatch/scalars.h"

namespace gems::ops::matmul {
namespace {

using dispatch::shape_of;

const char* operands(int64_t rank) { return rank == 2 ? "matrices" : "batches"; }

}  // namespace

dispatch::Result check_product(const char* op, int64_t rank, const at::Tensor& a,
                               const at::Tensor& b, at::ScalarType dtype) {
  TORCH_CHECK(a.dim() == rank && b.dim() == rank, op, ": expected two ",
              rank == 2 ? "" : "3-D batches of ", "matrices, got shapes ", shape_of(a), " and ",
              shape_of(b));
  if (rank == 3) {
    TORCH_SYM_CHECK(a.sym_size(0).sym_eq(b.sym_size(0)), op, ": batch size mismatch, got shapes ",
                    shape_of(a), " and ", shape_of(b));
  }
  TORCH_SYM_CHECK(a.sym_size(-1).sym_eq(b.sym_size(-2)), op,
                  ": size mismatch, cannot multiply shapes ", shape_of(a), " and ", shape_of(b));
  TORCH_CHECK(a.scalar_type() == b.scalar_type(), op, ": expected one dtype, got ", operands(rank),
              " of ", a.scalar_type(), " and ", b.scalar_type());
  dispatch::check_inexact(op, a.scalar_type());
  TORCH_CHECK(dtype == a.scalar_type() || dtype == at::toOpMathType(a.scalar_type()), op,
              ": out_dtype must be the operands' dtype, or Float for 16 bits, got ", dtype, " for ",
              a.scalar_type());
  dispatch::Result result{c10::SymDimVector(a.sym_sizes()), dtype};
  result.sizes.back() = b.sym_size(-1);
  return result;
}

dispatch::Result check_sum(const char* op, int64_t rank, const dispatch::Terms& terms,
                           at::ScalarType dtype) {
  const at::Tensor& bias = terms.self;
  const dispatch::Result result = check_product(op, rank, terms.a, terms.b, dtype);
  TORCH_CHECK(at::is_expandable_to(bias.sym_sizes(), c10::SymIntArrayRef(result.sizes)), op,
              ": a bias of shape ", shape_of(bias), " does not broadcast to the product's, ",
              shape_of(result.sizes));
  TORCH_CHECK(bias.scalar_type() == dtype || bias.scalar_type() == terms.a.scalar_type(), op,
              ": expected one dtype, got a ", bias.scalar_type(), " bias and ",
              terms.a.scalar_type(), " ", operands(rank));
  dispatch::check_coefficient(op, "beta", terms.beta, dtype);
  dispatch::check_coefficient(op, "alpha", terms.alpha, dtype);
  return result;
}

}  // namespace gems::ops::matmul
