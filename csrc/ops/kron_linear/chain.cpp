#include "ops/kron_linear/chain.h"

#include "dispatch/autograd.h"
#include "gems/gems.h"
#include "ops/kron/gradients.h"
#include "ops/kron_linear/fused.h"
#include "ops/kron_linear/multiply.h"
#include "ops/matmul/gradient.h"
#include "ops/matmul/multiply_add.h"
#include "ops/pack.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using dispatch::only_if;
using dispatch::Tensors;
using dispatch::Wanted;
using Transposes = Route::Transposes;

// The matrices that a step multiplies.
Tensor matrices(const Tensor& tokens, const Step& step) {
  const Tensor all = tokens.reshape(step.input_sizes());
  return step.reads_by_columns ? all.mT() : all;
}

class Chain {
 public:
  Chain(const std::optional<Target>& target, const Layer& layer, const Route& route)
      : target_(target), layer_(layer), route_(route), built_(layer.factors) {
    for (const Block& block : route.blocks) {
      for (size_t k = block.first + 1; k < block.end; ++k) {
        built_[k] = gems::bkron(built_[k - 1], layer.factors[k]);
      }
    }
  }

  // `out` and the sum are only for a target.
  Tensor forward(const Tensor& out, const Sum& sum) const {
    Tensor tokens = first_tokens();
    for (const Step& step : c10::ArrayRef<Step>(route_.steps).slice(0, route_.steps.size() - 1)) {
      tokens = apply(step, tokens);
    }
    const Step& last = route_.steps.back();
    const Tensor own = out.defined() && route_.transposes != Transposes::kResult
                           ? out.view(last.result_sizes())
                           : Tensor();
    Tensor bias;
    if (route_.bias_strides) {
      // ATen refuses two views of one memory that differ, even in the stride of a size of 1.
      const bool is_out = sum.addend.const_data_ptr() == out.const_data_ptr();
      bias = is_out ? own : sum.addend.as_strided(own.sizes(), *route_.bias_strides);
    }
    tokens = apply(last, tokens, /*adjoint=*/false, own, {bias, sum.beta, sum.alpha});
    if (route_.transposes == Transposes::kResult) {
      tokens = transposed(tokens, -1, layer_.tokens, out);
    }
    return sum.addend.defined() && !bias.defined() ? out.add_(sum.addend, sum.beta) : tokens;
  }

  Tensors backward(const Tensor& grad, const Wanted& wanted) const {
    const auto& steps = route_.steps;
    const auto needs = needs_of(route_, wanted);
    const bool defers = mixer_gives_result(route_, needs);
    // What each step was given is computed again, as far as a gradient reads it.
    Tensors given(steps.size() + 1), found(wanted.size());
    if (needs[0].factor_gradient || needs[0].result) {
      given[0] = first_tokens();
    }
    for (size_t i = 0; needs[i].result && !defers; ++i) {
      given[i + 1] = apply(steps[i], given[i]);
    }
    Tensor flowing =
        route_.transposes == Transposes::kResult ? transposed(grad, layer_.tokens, -1) : grad;
    for (size_t i = steps.size(); i-- > 0;) {
      const Step& step = steps[i];
      if (step.is_pair && needs[i].factor_gradient) {
        flowing = pair_backward(step, flowing, given[i], needs[i], wanted, found);
      } else if (step.is_mixed) {
        const bool may_overwrite = i + 1 < steps.size();
        std::tie(flowing, given[i + 1]) =
            mixer_backward(step, flowing, given[i], needs[i], may_overwrite, defers, found);
      } else {
        if (needs[i].factor_gradient && !(defers && i == 1)) {
          gradient_of(step.block, found) = factor_gradient(step, flowing, given[i]);
        }
        given[i].reset();  // before the next is allocated
        flowing = needs[i].input_gradient ? apply(step, flowing, /*adjoint=*/true) : Tensor();
      }
      given[i].reset();
    }
    if (defers) {
      gradient_of(steps[1].block, found) = factor_gradient(steps[1], grad, given[1]);
      given[1].reset();
    }
    const bool turns = wanted[0] && route_.transposes == Transposes::kInput;
    found[0] = turns ? transposed(flowing, -1, layer_.tokens) : flowing;
    for (const Block& block : route_.blocks) {
      split_gradient(block, wanted, found);
    }
    return found;
  }

 private:
  const Tensor& weight(size_t block) const { return built_[route_.blocks[block].end - 1]; }

  // A block's gradient is kept in its last factor's place, until it is split.
  Tensor& gradient_of(size_t block, Tensors& found) const {
    return found[route_.blocks[block].end];
  }

  Tensor allocate(c10::IntArrayRef sizes) const {
    return dispatch::allocate(c10::fromIntArrayRefSlow(sizes), layer_.input.scalar_type(),
                              target_->device);
  }

  // For a launch that writes `out`, or else a temporary.
  Target target_for(const Tensor& out) const {
    return out.defined() ? *target_ : target_->for_a_new_result();
  }

  Tensor first_tokens() const {
    return route_.transposes == Transposes::kInput ? transposed(layer_.input, layer_.tokens, -1)
                                                   : layer_.input;
  }

  // Of each batch's matrix. One of its sides is -1.
  Tensor transposed(const Tensor& tokens, Index rows, Index columns, const Tensor& out = {}) const {
    const Tensor source = tokens.reshape({layer_.batches, rows, columns}).mT();
    if (!target_) {
      return source.contiguous();
    }
    const Tensor result = out.defined() ? out.view(source.sizes()) : allocate(source.sizes());
    pack(target_for(out), View::of(result), View::of(source));
    return result;
  }

  Tensor product(const Tensor& a, const Tensor& b, const Tensor& out = {},
                 const Sum& sum = {}) const {
    if (!target_) {
      return gems::bmm(a, b);
    }
    const Tensor result = out.defined() ? out : allocate({a.size(0), a.size(1), b.size(2)});
    matmul::multiply_add(target_for(out).for_a_step(), result, sum.addend, a, b,
                         sum.addend.defined() ? sum.beta : 0, sum.alpha);
    return result;
  }

  // `out` and the addend are as the step stores its results.
  Tensor apply(const Step& forward, const Tensor& tokens, bool adjoint = false,
               const Tensor& out = {}, const Sum& sum = {}) const {
    const Step step = adjoint ? forward.adjoint() : forward;
    const auto oriented = [&](size_t block) {
      return adjoint ? weight(block).mH() : weight(block);
    };
    if (step.is_pair) {
      const Tensor result = out.defined() ? out : allocate(step.result_sizes());
      multiply(target_for(out), result, tokens.reshape(step.input_sizes()),
               {oriented(step.block), oriented(step.block + 1)}, sum);
      return result;
    }
    Tensor factor = oriented(step.block);
    if (step.is_batched && step.count > layer_.batches) {
      factor = factor.repeat_interleave(step.count / layer_.batches, 0);
    }
    factor = factor.expand({step.count, step.rows, step.columns});
    const Tensor given = matrices(tokens, step);
    return step.writes_by_columns ? product(given.mT(), factor.mT(), out, sum)
                                  : product(factor, given, out, sum);
  }

  // The sum over the step's matrices of their gradients times what it was given.
  Tensor factor_gradient(const Step& step, const Tensor& grad, const Tensor& tokens) const {
    const Tensor terms = product(matrices(grad, step.adjoint()), matrices(tokens, step).mH());
    const Index own = step.is_batched ? layer_.batches : 1;
    const Tensor sums = step.count == own ? terms
                                          : matmul::bias_gradient(
                                                terms.reshape({own, -1, step.rows * step.columns}),
                                                {own, 1, step.rows * step.columns}, 1);
    return sums.to(terms.scalar_type()).reshape(weight(step.block).sizes());
  }

  // Each returns the gradient of what the step was given, if that is needed.
  Tensor pair_backward(const Step& step, const Tensor& grad, const Tensor& tokens, Needs needs,
                       const Wanted& wanted, Tensors& found) const {
    Wanted own{needs.input_gradient};
    for (const Block& block : c10::ArrayRef<Block>(route_.blocks).slice(step.block)) {
      own.push_back(is_wanted(wanted, block.first, block.end));
    }
    const Tensors results = differentiate(target_, grad.reshape(step.result_sizes()),
                                          tokens.reshape(step.input_sizes()),
                                          {weight(step.block), weight(step.block + 1)}, own);
    gradient_of(step.block, found) = results[1];
    gradient_of(step.block + 1, found) = results[2];
    return results[0];
  }

  // This one also returns the step's result, `with_result`.
  std::pair<Tensor, Tensor> mixer_backward(const Step& step, const Tensor& grad,
                                           const Tensor& tokens, Needs needs, bool may_overwrite,
                                           bool with_result, Tensors& found) const {
    const Index in = step.columns * step.inner, out = step.rows * step.inner;
    const Tensor x_grad = !needs.input_gradient        ? Tensor()
                          : may_overwrite && in == out ? grad
                                                       : allocate({step.count, in});
    const Tensor result = with_result ? allocate({step.count, out}) : Tensor();
    const Tensor& a_grad = gradient_of(step.block, found) = allocate(weight(step.block).sizes());
    using runtime::pointer_to;
    run_mixer(target_->for_a_new_result(),
              mixer_problem(step, Factor::of(View::of(weight(step.block))), layer_.batches,
                            pointer_to(tokens), pointer_to(grad)),
              {pointer_to(a_grad), {pointer_to(x_grad), in}, {pointer_to(result), out}},
              *route_.mixer);
    return {x_grad, result};
  }

  // From a block's gradient to its factors', last to first.
  void split_gradient(const Block& block, const Wanted& wanted, Tensors& found) const {
    for (size_t k = block.end - 1; k > block.first && found[1 + k].defined(); --k) {
      const Tensor &left = built_[k - 1], &right = layer_.factors[k], grad = found[1 + k];
      const Tensor a = only_if(wanted[1 + k], left);
      const Tensor b = only_if(is_wanted(wanted, block.first, k), right);
      const Tensors both =
          grad.dim() == 2 ? kron::gradients(grad, a, b, left.sym_sizes(), right.sym_sizes())
                          : kron::batch_gradients(grad, a, b, left.sym_sizes(), right.sym_sizes());
      found[k] = both[0];
      found[1 + k] = both[1];
    }
  }

  const std::optional<Target> target_;
  const Layer& layer_;
  const Route& route_;
  c10::SmallVector<Tensor, 4> built_;  // for each factor: its block's product as far as itself
};

}  // namespace

void chain_into(const Target& target, const Tensor& out, const Layer& layer, const Route& route,
                const Sum& sum) {
  Chain(target, layer, route).forward(out, sum);
}

Tensor chain_on_aten(const Layer& layer, const Route& route) {
  return Chain(std::nullopt, layer, route).forward({}, {});
}

Tensors chain_gradients(const std::optional<Target>& target, const Tensor& grad, const Layer& layer,
                        const Route& route, const Wanted& wanted) {
  return Chain(target, layer, route).backward(grad, wanted);
}

}  // namespace gems::ops::kron_linear
