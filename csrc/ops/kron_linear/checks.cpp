// The checks that kron_linear's operators share.
#include "ops/kron/kron.h"
#include "ops/kron_linear/kron_linear.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using at::TensorList;
using dispatch::shape_of;

std::string shapes_of(TensorList factors) {
  std::vector<std::string> shapes;
  for (const Tensor& factor : factors) {
    shapes.push_back(shape_of(factor));
  }
  return c10::Join(", ", shapes);
}

}  // namespace

c10::SymDimVector result_sizes(const char* op, const Tensor& input, TensorList factors) {
  TORCH_CHECK(!factors.empty(), op, ": expected at least one factor for an input of shape ",
              shape_of(input), ", got an empty list");
  c10::SymDimVector weight{1, 1};
  for (const Tensor& factor : factors) {
    TORCH_CHECK(factor.dim() >= 2, op,
                ": expected factors that are matrices or batches of them, got shapes ",
                shapes_of(factors));
    weight = kron::product_sizes(op, weight, factor.sym_sizes().slice(factor.dim() - 2));
  }
  TORCH_CHECK(input.dim() > 0, op, ": expected an input with a last dimension of ", weight[1],
              ", got shape ()");
  TORCH_SYM_CHECK(input.sym_size(-1).sym_eq(weight[1]), op, ": size mismatch, an input of shape ",
                  shape_of(input), " does not end in ", weight[1],
                  ", the product of the widths of factors ", shapes_of(factors));
  c10::SymDimVector sizes(input.sym_sizes());
  sizes.back() = weight[0];
  const int64_t own = std::min<int64_t>(input.dim(), 2);  // the dimensions that follow the batch
  for (const Tensor& factor : factors) {
    TORCH_CHECK(kron::broadcast_batch(sizes, own, factor), op,
                ": the leading dimensions of an input of shape ", shape_of(input),
                " and of factors ", shapes_of(factors), " do not broadcast");
  }
  return sizes;
}

dispatch::Result check(const char* op, const Tensor& input, TensorList factors) {
  c10::SymDimVector sizes = result_sizes(op, input, factors);
  for (const Tensor& factor : factors) {
    check_dtype(op, input, factor, "factor");
  }
  dispatch::check_inexact(op, input.scalar_type());
  return kron::checked_result(op, std::move(sizes), input.scalar_type());
}

void check_dtype(const char* op, const Tensor& input, const Tensor& other, const char* role) {
  const at::ScalarType own = input.scalar_type(), its = other.scalar_type();
  TORCH_CHECK(its == own || (its == at::kFloat && (own == at::kHalf || own == at::kBFloat16)), op,
              ": expected one dtype, or Float beside a Half or BFloat16 input, got a ", own,
              " input and a ", its, " ", role);
}

dispatch::Results check_gradients(const char* op, const Tensor& grad,
                                  const dispatch::Result& forward, const Tensor& input,
                                  TensorList factors, c10::IntArrayRef wanted) {
  const auto& [sizes, dtype] = forward;
  TORCH_CHECK(grad.sym_sizes() == c10::SymIntArrayRef(sizes) && grad.scalar_type() == dtype, op,
              ": expected a ", dtype, " gradient of shape ", shape_of(sizes), ", got a ",
              grad.scalar_type(), " one of shape ", shape_of(grad));
  const bool rises = std::ranges::adjacent_find(wanted, std::greater_equal()) == wanted.end();
  TORCH_CHECK(
      !wanted.empty() && rises && wanted.front() >= 0 && wanted.back() <= std::ssize(factors), op,
      ": expected rising numbers of operands up to ", factors.size(), ", got ", wanted);
  dispatch::Results results;
  for (const int64_t operand : wanted) {
    const Tensor& like = operand ? factors[operand - 1] : input;
    results.push_back({c10::SymDimVector(like.sym_sizes()), like.scalar_type()});
  }
  return results;
}

}  // namespace gems::ops::kron_linear
