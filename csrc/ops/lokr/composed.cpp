// The layer as calls of other operators.
#include <ATen/ops/linear.h>

#include "dispatch/autocast.h"
#include "dispatch/autograd.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/kron_linear/route.h"
#include "ops/lokr/layer.h"

namespace gems::ops::lokr {
namespace {

using at::Tensor;
using dispatch::scaled;
using dispatch::sum_of;
using dispatch::Tensors;

Tensor factor_of(at::TensorList parts, double scale, at::ScalarType dtype) {
  const Tensor whole = parts.size() == 1 ? parts[0] : parts[0].to(dtype).mm(parts[1].to(dtype));
  return scaled(whole, scale).to(dtype);
}

Tensors factors_of(const Adapter& adapter, at::ScalarType dtype) {
  return {factor_of(adapter.first, adapter.scale, dtype), factor_of(adapter.second, 1, dtype)};
}

// Appends the parts' gradients, from their factor's.
void split(const Tensor& grad, at::TensorList parts, double scale, const dispatch::Wanted& wanted,
           Tensors& found) {
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!wanted[found.size()]) {
      found.emplace_back();
      continue;
    }
    const auto other = [&] { return parts[1 - i].to(grad.scalar_type()).mH(); };
    const Tensor own = parts.size() == 1 ? grad : i == 0 ? grad.mm(other()) : other().mm(grad);
    found.push_back(scaled(own.to(parts[i].scalar_type()), scale));
  }
}

}  // namespace

Tensor composed(const Tensor& input, const Tensor& weight, const Tensor& addend,
                const Adapter& adapter) {
  const dispatch::KeepDtype despite_autocast(input);
  const Tensor delta = gems::kron_linear(input, factors_of(adapter, input.scalar_type()));
  return sum_of(sum_of(delta, weight.defined() ? at::linear(input, weight) : weight), addend);
}

Tensors composed_gradients(const Tensor& grad, const Tensor& input, const Tensor& weight,
                           const Adapter& adapter, const dispatch::Wanted& wanted) {
  const dispatch::KeepDtype despite_autocast(grad);
  const size_t middle = adapter.first.size(), end = middle + adapter.second.size();
  const Tensors own = kron_linear::gradients(
      grad, kron_linear::operands_of(input, factors_of(adapter, input.scalar_type())),
      {wanted[0], kron_linear::is_wanted(wanted, 0, middle),
       kron_linear::is_wanted(wanted, middle, end)});
  Tensors found{wanted[0] && weight.defined() ? own[0].add(grad.matmul(weight.conj())) : own[0]};
  split(own[1], adapter.first, adapter.scale, wanted, found);
  split(own[2], adapter.second, 1, wanted, found);
  return found;
}

}  // namespace gems::ops::lokr
