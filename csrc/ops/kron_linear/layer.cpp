#include "ops/kron_linear/layer.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/accumulate.h>

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using c10::DimVector;

c10::IntArrayRef leading(const Tensor& tensor) {
  return tensor.sizes().slice(0, std::max<int64_t>(tensor.dim() - 2, 0));
}

DimVector followed_by(c10::IntArrayRef sizes, c10::IntArrayRef last) {
  DimVector all(sizes);
  all.append(last.begin(), last.end());
  return all;
}

Tensor in_dtype(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

}  // namespace

Layer::Layer(const Tensor& given, at::TensorList given_factors) : input(given) {
  DimVector varied;
  for (const Tensor& factor : given_factors) {
    factors.push_back(in_dtype(factor, given.scalar_type()));
    varied = at::infer_size_dimvector(varied, leading(factor));
  }
  if (varied.empty()) {
    tokens = c10::multiply_integers(given.sizes().begin(), given.sizes().end() - 1);
    return;
  }
  const Index rows = given.dim() > 1 ? given.size(-2) : 1;
  batch_sizes_ = at::infer_size_dimvector(varied, leading(given));
  input = given.expand(followed_by(batch_sizes_, {rows, given.size(-1)}));
  tokens = rows;
  for (size_t back = 1; back <= batch_sizes_.size(); ++back) {
    if (back <= varied.size() && varied.end()[-back] != 1) {
      break;
    }
    tokens *= std::exchange(batch_sizes_.end()[-back], 1);
  }
  batches = c10::multiply_integers(batch_sizes_);
  for (Tensor& factor : factors) {
    const DimVector sides{factor.size(-2), factor.size(-1)};
    factor = c10::multiply_integers(leading(factor)) == 1
                 ? factor.reshape(sides)
                 : factor.expand(followed_by(batch_sizes_, sides))
                       .reshape(followed_by({batches}, sides));
  }
}

Tensor Layer::gradient_for(size_t operand, const Tensor& given, const Tensor& own) const {
  const DimVector sizes = operand == 0 ? DimVector(input.sizes())
                          : own.numel() == given.numel()
                              ? DimVector(given.sizes())
                              : followed_by(batch_sizes_, {given.size(-2), given.size(-1)});
  const Tensor each = own.sizes() == c10::IntArrayRef(sizes) ? own : own.reshape(sizes);
  return at::sum_to(in_dtype(each, given.scalar_type()), given.sizes());
}

}  // namespace gems::ops::kron_linear
