#include "ops/kron_linear/multiply.h"

#include <ATen/OpMathType.h>

#include "dispatch/autocast.h"
#include "dispatch/autograd.h"
#include "dispatch/scalars.h"
#include "ops/kron_linear/chain.h"
#include "ops/kron_linear/chain_price.h"
#include "ops/kron_linear/fused.h"
#include "ops/kron_linear/kron_linear.h"
#include "ops/pack.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using dispatch::Tensors;
using dispatch::Wanted;

// A fused kernel, or else a route.
template <class Kernel>
struct Pick {
  std::optional<Kernel> fused;
  Route route{};
};

using Forward = Pick<Fused>;
using Backward = Pick<FusedGradients>;

Route plain_route(const Layer& layer) {
  c10::SmallVector<Sides, 4> sides;
  for (const Tensor& factor : layer.factors) {
    sides.push_back({factor.size(-2), factor.size(-1), factor.dim() == 3});
  }
  return plain_route(layer.batches, layer.tokens, sides);
}

// Replaces the tensor by a dense copy, only if its leading dimensions do not merge.
Rows rows_of(Tensor& tensor, c10::IntArrayRef sizes) {
  if (const std::optional<Rows> rows = Rows::of(tensor, sizes)) {
    return *rows;
  }
  tensor = tensor.expand(sizes).contiguous();
  return Rows::of(tensor, sizes).value();
}

// First it replaces the input and the last factor by dense copies, if no kernel takes their
// strides.
Problem describe(Layer& layer, const Rows& y) {
  Tensor& last = layer.factors.back();
  if (layer.factors.size() > 1 && last.stride(-1) != 1 && last.stride(-2) != 1) {
    last = last.contiguous();
  }
  Problem problem{layer.batches,
                  layer.tokens,
                  {},
                  rows_of(layer.input, c10::DimVector(layer.input.sizes())),
                  y};
  for (const Tensor& factor : layer.factors) {
    problem.factors.push_back(Factor::of(View::of(factor)));
  }
  return problem;
}

// PyTorch's chain has a temporary of this size, and saves it too.
void allow_a_temporary(runtime::Ranking& ranking, const Problem& problem) {
  ranking.allow_scratch(1.25 * problem.elements() * problem.element_bytes());
}

void offer_forward(runtime::Choice<Forward>& choice, const Problem& problem) {
  // A bias that differs by token is addkron_linear's `self`, and that is called to save memory.
  if (problem.bias.stride != 0 && problem.all_tokens() > 1) {
    choice.charge_all_scratch();
  } else {
    allow_a_temporary(choice, problem);
  }
  if (problem.factors.size() == 2) {
    const auto offer = [&](const Candidate& each, Fused fused) { choice.offer(each, {fused}); };
    offer_resident(choice.target(), choice.candidate(), problem, offer);
    offer_wide(choice.target(), choice.candidate(), problem, offer);
    offer_vectors(choice.target(), choice.candidate(), problem, offer);
  }
  offer_chains(choice, problem,
               [&](const Candidate& each, const Route& route) { choice.offer(each, {{}, route}); });
}

void offer_backward(runtime::Choice<Backward>& choice, const Problem& problem,
                    const Wanted& wanted) {
  const Target& target = choice.target();
  allow_a_temporary(choice, problem);
  if (problem.factors.size() == 2) {
    std::optional<Candidate> input_gradient;  // priced only if a kernel takes the factors'
    const auto offer = [&](Candidate candidate, FusedGradients fused) {
      if (wanted[0] && !fused.gives_input) {
        if (!input_gradient) {
          input_gradient = choice.candidate();
          price_multiply(target, *input_gradient, problem.adjoint());
        }
        candidate.add(*input_gradient);
      }
      choice.offer(candidate, {fused});
    };
    FactorGradients results = fresh_gradients(problem, wanted[1], wanted[2]);
    Candidate start = choice.candidate();
    for (const auto& [factor, result] : {std::pair(0, results.a), std::pair(1, results.b)}) {
      if (result.address && problem.batches > 1 && !problem.factors[factor].is_batched) {
        const runtime::Work sum{.launches = 1, .read_bytes = result.bytes()};
        start.launch("pass_sum", sum).with_scratch(result.bytes()).with_calls(1);
      }
    }
    offer_gradients(target, start, problem, results, offer);
    if (wanted[0]) {
      results.x = problem.adjoint().y;
      offer_gradients(target, start, problem, results, offer);
    }
    offer_vector_gradients(target, start, problem, results, offer);
  }
  offer_chain_gradients(choice, problem, wanted, [&](const Candidate& each, const Route& route) {
    choice.offer(each, {{}, route});
  });
}

void choose_and_run(const Target& target, const Tensor& out, Layer layer, Sum sum) {
  std::optional<Rows> y = Rows::of(out, out.sizes());
  y = y && y->step == 1 ? y : std::nullopt;
  Problem problem = describe(layer, y.value_or(Rows::fresh(layer.batches * layer.tokens,
                                                           out.size(-1), out.scalar_type())));
  problem.alpha = dispatch::coefficient(sum.alpha);
  if (sum.addend.defined()) {
    problem.bias = rows_of(sum.addend, out.sizes());
    problem.beta = dispatch::coefficient(sum.beta);
  }
  runtime::Key key = problem.key();
  const auto [fused, route] =
      *runtime::choose<Forward>(target, key, [&](auto& choice) { offer_forward(choice, problem); });
  const bool is_direct = fused ? y.has_value() : out.is_contiguous();
  const Tensor result =
      is_direct ? out : dispatch::allocate(out.sym_sizes(), out.scalar_type(), out.device());
  if (fused) {
    problem.y.data = runtime::pointer_to(result);
    fused->run(target, problem, *fused->program);
  } else {
    const dispatch::Within within;
    chain_into(target, result, layer, route, sum);
  }
  if (!is_direct) {
    pack(target, View::of(out), View::of(result));
  }
}

Tensor like_the_input(const Target& target, const Layer& layer) {
  return dispatch::allocate(layer.input.sym_sizes(), layer.input.scalar_type(), target.device);
}

Tensor input_gradient(const Target& target, const Tensor& grad, const Layer& layer) {
  const Tensor result = like_the_input(target, layer);
  const auto in_batches = [&](const Tensor& x) {
    return layer.batches == 1 ? x : x.reshape({layer.batches, layer.tokens, -1});
  };
  const auto stored_adjoint = [](const Tensor& factor) {
    return factor.is_complex() ? factor.mH().resolve_conj() : factor.transpose(-2, -1);
  };
  multiply(target, in_batches(result), in_batches(grad), each(layer.factors, stored_adjoint), {});
  return result;
}

// Of the layer's own operands.
Tensors choose_and_differentiate(const Target& target, Tensor grad, Layer layer,
                                 const Wanted& wanted) {
  const Problem problem = describe(layer, rows_of(grad, c10::DimVector(grad.sizes())));
  runtime::Key key = problem.key();
  for (const bool is_set : wanted) {
    key.add(is_set);
  }
  const auto [fused, route] = *runtime::choose<Backward>(
      target, key, [&](auto& choice) { offer_backward(choice, problem, wanted); });
  if (!fused) {
    return chain_gradients(target, grad, layer, route, wanted);
  }
  Tensors found{fused->gives_input ? like_the_input(target, layer) : Tensor()};
  for (const Factor& factor : problem.factors) {
    const c10::SymDimVector sizes{problem.batches, factor.rows, factor.columns};
    found.push_back(wanted[found.size()]
                        ? dispatch::allocate(c10::SymIntArrayRef(sizes).slice(problem.batches == 1),
                                             problem.dtype(), target.device)
                        : Tensor());
  }
  using runtime::pointer_to;
  const FactorGradients results{
      pointer_to(found[1]), pointer_to(found[2]), {pointer_to(found[0]), problem.weight().columns}};
  fused->run(target, problem, results, *fused->program);
  if (wanted[0] && !fused->gives_input) {
    found[0] = input_gradient(target, grad, layer);
  }
  return found;
}

// The addend in the result's dtype, and undefined where it is not read.
Sum settled(Sum sum, at::ScalarType dtype) {
  if (!sum.addend.defined() || dispatch::is_zero(sum.beta, dtype)) {
    sum.addend.reset();
  } else if (sum.addend.scalar_type() != dtype) {
    sum.addend = sum.addend.to(dtype);
  }
  return sum;
}

}  // namespace

void multiply(const Target& target, const Tensor& out, const Tensor& input, at::TensorList factors,
              const Sum& given) {
  const Sum sum = settled(given, out.scalar_type());
  if (input.numel() == 0) {
    const dispatch::Within within;
    out.copy_(multiply_on_aten(out.sizes(), input, factors, sum));
    return;
  }
  const Layer layer(input, factors);
  runtime::within_memory(target, [&](const Target& own) { choose_and_run(own, out, layer, sum); });
}

Tensor multiply_on_aten(c10::IntArrayRef sizes, const Tensor& input, at::TensorList factors,
                        const Sum& given) {
  const at::ScalarType dtype = input.scalar_type(), wide = at::toOpMathType(dtype);
  const Sum sum = settled(given, dtype);
  Tensor result;
  // A weight of no columns gives zeros, which another factor's NaN must not meet.
  if (input.numel() == 0 || std::ranges::count(sizes, 0) > 0) {
    result = input.new_zeros(sizes);
  } else {
    const Layer layer(input, factors);
    result = chain_on_aten(layer, plain_route(layer)).reshape(sizes);
    result = dispatch::is_one(sum.alpha) ? result : result.to(wide).mul(sum.alpha);
  }
  if (sum.addend.defined()) {
    result =
        result.add(dispatch::is_one(sum.beta) ? sum.addend : sum.addend.to(wide).mul(sum.beta));
  }
  return result.to(dtype);
}

Tensors differentiate(const std::optional<Target>& target, const Tensor& given_grad,
                      const Tensor& input, at::TensorList factors, const Wanted& wanted) {
  const auto operand = [&](size_t i) -> const Tensor& { return i ? factors[i - 1] : input; };
  Tensors found(wanted.size());
  if (given_grad.numel() == 0 || input.numel() == 0) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      found[i] =
          wanted[i] ? given_grad.new_zeros(operand(i).sizes(), operand(i).scalar_type()) : Tensor();
    }
    return found;
  }
  // The gradient of a sum is one value, which the fast variants cannot read.
  const Tensor grad = given_grad.stride(-1) == 0 ? given_grad.contiguous() : given_grad;
  const Layer layer(input, factors);
  if (!target) {
    const dispatch::KeepDtype despite_autocast(grad);
    found = chain_gradients(target, grad, layer, plain_route(layer), wanted);
  } else if (!is_wanted(wanted, 0, factors.size())) {
    const dispatch::Within within;
    found[0] = input_gradient(*target, grad, layer);
  } else {
    const dispatch::Within within;
    found = runtime::within_memory(*target, [&](const Target& own) {
      return choose_and_differentiate(own, grad, layer, wanted);
    });
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    found[i] = wanted[i] ? layer.gradient_for(i, operand(i), found[i]) : Tensor();
  }
  return found;
}

void price_multiply(const Target& target, Candidate& candidate, const Problem& problem) {
  runtime::Choice<Forward> choice(target, candidate.is_described());
  offer_forward(choice, problem);
  candidate.add(choice.best());
}

void price_differentiate(const Target& target, Candidate& candidate, const Problem& problem,
                         const Wanted& wanted) {
  runtime::Choice<Backward> choice(target, candidate.is_described());
  offer_backward(choice, problem, wanted);
  candidate.add(choice.best());
}

}  // namespace gems::ops::kron_linear
