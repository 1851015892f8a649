// The layer on gems' kernels.
//
// The adapter's result is written first, and the weight's product is added to it. That product is
// bound by computation, so it hides the read, where the adapter's kernel would wait for one.
#include "ops/kron_linear/multiply.h"

#include "dispatch/operator.h"
#include "ops/kron_linear/route.h"
#include "ops/lokr/layer.h"
#include "ops/lokr/small_products.h"
#include "ops/lokr/way.h"

namespace gems::ops::lokr {
namespace {

using at::Tensor;
using dispatch::Tensors;
using dispatch::Wanted;
using runtime::Target;

View transposed(const Tensor& matrix) {
  View view = View::of(matrix);
  std::ranges::reverse(view.sizes);
  std::ranges::reverse(view.strides);
  return view;
}

Tensor with_width(const Tensor& tokens, Index width) {
  return tokens.dim() == 2 && tokens.size(1) == width ? tokens : tokens.reshape({-1, width});
}

Tensor as_matrix(const Tensor& tokens) { return with_width(tokens, tokens.size(-1)); }

// An adapter's factors for one way, in the tokens' dtype. The scale is in the first.
class Factors {
 public:
  Factors(const Target& target, const Adapter& adapter, const Way& way, at::ScalarType dtype)
      : target_(target), parameters_(adapter.parameters()), scale_(adapter.scale) {
    const auto is_float = [](const Tensor& x) { return x.scalar_type() == at::kFloat; };
    const bool in_float = std::ranges::all_of(parameters_, is_float);
    for (Tensor& parameter : parameters_) {
      parameter = in_float || parameter.scalar_type() == dtype ? parameter : parameter.to(dtype);
      if (runtime::pointer_to(parameter).span >= runtime::kIndex32Limit) {
        parameter = parameter.contiguous();
      }
    }
    const auto sides = way.factors(adapter);
    starts_ = {0, adapter.first.size(), adapter.first.size() + 1};
    starts_.resize(sides.size());
    starts_.push_back(parameters_.size());
    SmallProducts products;
    for (size_t k = 0; k < sides.size(); ++k) {
      const Tensor &left = parameters_[starts_[k]], &right = parameters_[starts_[k + 1] - 1];
      if (!is_product(k) && scale(k) == 1 && left.scalar_type() == dtype &&
          left.size(0) == sides[k].rows) {
        factors_.push_back(left);
        continue;
      }
      factors_.push_back(
          dispatch::allocate({sides[k].rows, sides[k].columns}, dtype, target.device));
      const View out = View::of(factors_[k]);
      is_product(k) ? products.multiply(out, View::of(left), View::of(right), scale(k))
                    : products.spread(out, View::of(left), scale(k));
    }
    products.launch(target);
  }

  size_t size() const { return factors_.size(); }
  bool is_wanted(size_t k, const Wanted& wanted) const {
    return kron_linear::is_wanted(wanted, starts_[k], starts_[k + 1]);
  }

  c10::SmallVector<Tensor, 2> of(const Way::Stage& stage) const {
    c10::SmallVector<Tensor, 2> own;
    std::ranges::transform(stage, std::back_inserter(own), [&](size_t k) { return factors_[k]; });
    return own;
  }

  // The tokens, cut into the rows that the stage takes or gives.
  Tensor rows_into(const Way::Stage& stage, const Tensor& tokens) const {
    return with_width(tokens, weight_size(stage, 1));
  }
  Tensor rows_from(const Way::Stage& stage, const Tensor& tokens) const {
    return with_width(tokens, weight_size(stage, 0));
  }

  Tensor apply(const Way::Stage& stage, const Tensor& tokens) const {
    const Tensor rows = rows_into(stage, tokens);
    const Tensor out = dispatch::allocate({rows.size(0), weight_size(stage, 0)}, rows.scalar_type(),
                                          target_.device);
    kron_linear::multiply(target_, out, rows, of(stage), {});
    return out;
  }

  // From the factors' gradients to the parameters', which follow the input's in `found`.
  void split(at::TensorList gradients, const Wanted& wanted, Tensors& found) const {
    SmallProducts products;
    const auto new_gradient = [&](size_t i) -> const Tensor& {
      const Tensor& like = parameters_[i];
      return found[1 + i] =
                 dispatch::allocate(like.sym_sizes(), like.scalar_type(), target_.device);
    };
    for (size_t k = 0; k < size(); ++k) {
      const size_t i = starts_[k];
      const Tensor& grad = gradients[k];
      if (is_product(k)) {
        if (wanted[1 + i]) {
          products.multiply(View::of(new_gradient(i)), View::of(grad),
                            transposed(parameters_[i + 1]), scale(k));
        }
        if (wanted[2 + i]) {
          products.multiply(transposed(new_gradient(i + 1)), transposed(grad),
                            View::of(parameters_[i]), scale(k));
        }
      } else if (factors_[k].is_same(parameters_[i])) {
        found[1 + i] = grad;
      } else if (wanted[1 + i]) {
        products.collect(View::of(new_gradient(i)), View::of(grad), scale(k));
      }
    }
    products.launch(target_);
  }

 private:
  bool is_product(size_t k) const { return starts_[k + 1] - starts_[k] == 2; }
  double scale(size_t k) const { return k == 0 ? scale_ : 1; }
  Index weight_size(const Way::Stage& stage, int64_t dim) const {
    return factors_[stage[0]].size(dim) * (stage.size() > 1 ? factors_[stage[1]].size(dim) : 1);
  }

  const Target& target_;
  Tensors parameters_;  // all in fp32, or all in the tokens' dtype
  double scale_;
  c10::SmallVector<size_t, 4> starts_;  // each factor's first parameter, and then their count
  c10::SmallVector<Tensor, 3> factors_;
};

}  // namespace

bool suits_kernels(const Tensor& input, const Adapter& adapter) {
  const auto suits = [](const Tensor& x) {
    return x.numel() > 0 && std::max(x.size(0), x.size(1)) <= kLongestSide;
  };
  return input.numel() > 0 && input.is_floating_point() && input.element_size() <= 4 &&
         std::ranges::all_of(adapter.first, suits) && std::ranges::all_of(adapter.second, suits);
}

Tensor multiply(const Target& target, c10::IntArrayRef sizes, const Tensor& input,
                const Tensor& weight, const Tensor& addend, const Adapter& adapter) {
  const dispatch::Within within;
  const Addend kind = !addend.defined()         ? Addend::kNothing
                      : addend.sizes() == sizes ? Addend::kForEachToken
                                                : Addend::kShared;
  const Way way = choose_forward(target, input, adapter, kind);
  const Factors factors(target, adapter, way, input.scalar_type());
  const auto stages = way.stages();
  const Way::Stage& last = stages.back();
  const Tensor tokens = as_matrix(input);
  const Tensor rows =
      factors.rows_into(last, stages.size() > 1 ? factors.apply(stages[0], tokens) : tokens);
  const Tensor result =
      dispatch::allocate(c10::fromIntArrayRefSlow(sizes), input.scalar_type(), target.device);
  const Tensor out = as_matrix(result);
  const Tensor added = addend.defined() ? factors.rows_from(last, addend.expand(sizes)) : addend;
  kron_linear::multiply(target, factors.rows_from(last, out), rows, factors.of(last), {added});
  if (weight.defined()) {
    out.addmm_(tokens, weight.t());
  }
  return result;
}

Tensors differentiate(const Target& target, const Tensor& grad, const Tensor& input,
                      const Tensor& weight, const Adapter& adapter, const Wanted& wanted) {
  const dispatch::Within within;
  const Way way = choose_backward(target, input, adapter, wanted[0]);
  const Factors factors(target, adapter, way, input.scalar_type());
  const auto stages = way.stages();
  const Tensor tokens = as_matrix(input), grads = as_matrix(grad);
  Tensor flowing = grads;
  Tensors of_factors(factors.size());
  for (size_t i = stages.size(); i-- > 0;) {
    const Way::Stage& stage = stages[i];
    Wanted own{i > 0 || wanted[0]};
    for (const size_t k : stage) {
      own.push_back(factors.is_wanted(k, wanted));
    }
    if (std::ranges::count(own, true) == 0) {
      break;
    }
    const Tensor given = i > 0 ? factors.apply(stages[0], tokens) : tokens;
    const Tensors results =
        kron_linear::differentiate(target, factors.rows_from(stage, flowing),
                                   factors.rows_into(stage, given), factors.of(stage), own);
    flowing = results[0];
    for (size_t j = 0; j < stage.size(); ++j) {
      of_factors[stage[j]] = results[1 + j];
    }
  }
  Tensors found(wanted.size());
  factors.split(of_factors, wanted, found);
  if (wanted[0]) {
    found[0] = flowing.view(input.sizes());
    if (weight.defined()) {
      with_width(flowing, tokens.size(1)).addmm_(grads, weight);
    }
  }
  return found;
}

}  // namespace gems::ops::lokr
