#include "ops/kron_linear/problem.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>
#include <c10/util/accumulate.h>

#include "ops/matmul/arithmetic.h"
#include "ops/matmul/product.h"

namespace gems::ops::kron_linear {

std::optional<Rows> Rows::of(const at::Tensor& tensor, c10::IntArrayRef sizes) {
  const Index features = sizes.back();
  const Index count = c10::multiply_integers(sizes.begin(), sizes.end() - 1);
  const auto whole = at::inferExpandGeometry_dimvector(tensor.sizes(), tensor.strides(), sizes);
  const auto strides =
      at::detail::computeStride(whole.sizes, whole.strides, c10::DimVector{count, features});
  if (!strides) {
    return std::nullopt;
  }
  const Index step = features > 1 ? (*strides)[1] : 1;
  return Rows{runtime::pointer_to(tensor), count > 1 ? (*strides)[0] : features * step, step};
}

Factor Factor::of(const View& view) {
  return {{view.sizes.end()[-2], view.sizes.back(), view.dim() == 3}, matmul::as_batch(view)};
}

Factor Factor::fresh(const Sides& sides, Index batches, at::ScalarType dtype) {
  const View view = View::fresh({sides.is_batched ? batches : 1, sides.rows, sides.columns}, dtype);
  return {sides, matmul::as_batch(view)};
}

Sides Problem::weight() const {
  Sides sides;
  for (const Factor& factor : factors) {
    sides = kron_of(sides, factor);
  }
  return sides;
}

double Problem::elements() const {
  const Sides sides = weight();
  return 1.0 * all_tokens() * std::max(sides.rows, sides.columns);
}

Problem Problem::adjoint() const {
  Problem result{batches, tokens, {}, y, Rows::fresh(all_tokens(), weight().columns, dtype())};
  std::ranges::transform(factors, std::back_inserter(result.factors), &Factor::transposed);
  return result;
}

runtime::Key Problem::key() const {
  runtime::Key key(batches, tokens, is_plain(), is_in_place(),
                   static_cast<Index>(matmul::arithmetic_for(dtype())), std::ssize(factors));
  for (const Rows& rows : {x, y, bias}) {
    key.add(rows.data, rows.stride, rows.step);
  }
  for (const Factor& factor : factors) {
    key.add(factor.rows, factor.columns, factor.is_batched, factor.matrices);
  }
  return key;
}

}  // namespace gems::ops::kron_linear
