#include "ops/kron_linear/chain.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "dispatch/autocast.h"
#include "gems/gems.h"
#include "ops/matmul/gradient.h"

namespace gems::ops::kron_linear {
namespace {

using at::Tensor;
using c10::SymInt;
using dispatch::is_single;

bool is_empty(const Tensor& tensor) { return TORCH_GUARD_OR_FALSE(tensor.sym_numel().sym_eq(0)); }

// One factor's turn, at which the tokens are `outer` matrices of its width by `inner`.
struct Step {
  size_t factor;
  SymInt outer, inner;

  // The factor is on the right of one tall matrix, rather than on the left of many.
  bool is_tall() const { return is_single(inner); }

  Tensor matrices(const Tensor& tokens, const SymInt& width) const {
    return is_tall() ? tokens.reshape_symint({1, outer, width})
                     : tokens.reshape_symint({outer, width, inner});
  }
};

// Applying the factors in rising order of this takes the fewest multiplications, so those that
// shrink the tokens go first.
double growth(const SymInt& height, const SymInt& width) {
  const auto rows = height.maybe_as_int(), columns = width.maybe_as_int();
  return rows && columns ? 1.0 / std::max<int64_t>(*columns, 1) - 1.0 / std::max<int64_t>(*rows, 1)
                         : 0;
}

c10::SmallVector<Step, 4> schedule(const Tensor& input, at::TensorList factors) {
  c10::SymDimVector rows, columns;
  for (const Tensor& factor : factors) {
    rows.push_back(factor.sym_size(0));
    columns.push_back(factor.sym_size(1));
  }
  c10::SymDimVector sizes{c10::multiply_integers(input.sym_sizes().slice(0, input.dim() - 1))};
  sizes.append(columns);
  c10::SmallVector<Step, 4> steps;
  for (const size_t k : chain_order(rows, columns)) {
    const c10::SymIntArrayRef all = sizes;
    steps.push_back(
        {k, c10::multiply_integers(all.slice(0, k + 1)), c10::multiply_integers(all.slice(k + 2))});
    sizes[k + 1] = rows[k];
  }
  return steps;
}

Tensor apply(const Step& step, const Tensor& factor, const Tensor& tokens, Tensor bias = {},
             const Tensor& out = {}) {
  const SymInt rows = factor.sym_size(0), columns = factor.sym_size(1);
  Tensor left = step.matrices(tokens, columns), right;
  if (step.is_tall()) {
    right = factor.t().unsqueeze(0);
  } else {
    right = std::exchange(left, factor.expand_symint({step.outer, rows, columns}));
    if (bias.defined() && !is_single(bias.sym_numel())) {
      bias = bias.reshape_symint({rows, step.inner});
    }
  }
  if (!out.defined()) {
    return bias.defined() ? gems::baddbmm(bias, left, right) : gems::bmm(left, right);
  }
  Tensor place = step.matrices(out, rows);
  return bias.defined() ? gems::baddbmm_out(place, bias, left, right)
                        : gems::bmm_out(place, left, right);
}

// The last two factors are a layer of their own, on shorter tokens, which is one kernel where that
// is priced lower.
bool are_fusable(const Step& step, const Step& next, at::TensorList factors) {
  return std::min(step.factor, next.factor) == factors.size() - 2;
}

// The sum over `outer` and `inner` of the step's gradient times what the step was given.
Tensor factor_gradient(const Step& step, c10::SymIntArrayRef sizes, const Tensor& grad,
                       const Tensor& tokens) {
  const Tensor left = step.matrices(grad, sizes[0]), right = step.matrices(tokens, sizes[1]).conj();
  if (step.is_tall()) {
    return gems::bmm(left.mT(), right).squeeze(0);
  }
  // A product sums over one of the two, and leaves a copy of the factor for each of the other.
  // Summing over `outer` reads an element to a sector, so it is only for copies that would be many
  // times the size of the tokens.
  constexpr int64_t kMostGrowth = 6;
  const auto dwarfs_inner = [&](const SymInt& size) {
    return TORCH_GUARD_OR_FALSE(size.sym_gt(step.inner * kMostGrowth));
  };
  const bool over_outer =
      dwarfs_inner(step.outer) && dwarfs_inner(sizes[0]) && dwarfs_inner(sizes[1]);
  const Tensor copies = over_outer ? gems::bmm(left.permute({2, 1, 0}), right.permute({2, 0, 1}))
                                   : gems::bmm(left, right.mT());
  return matmul::bias_gradient(copies, sizes, 1).to(grad.scalar_type());
}

}  // namespace

Tensor chain(const Tensor& input, at::TensorList factors, const std::optional<Tensor>& bias,
             const Tensor& out) {
  c10::SymDimVector sizes(input.sym_sizes());
  sizes.back() = 1;
  for (const Tensor& factor : factors) {
    sizes.back() *= factor.sym_size(0);
  }
  // A weight of no columns gives zeros, which another factor's NaN must not meet.
  if (const auto* empty = std::ranges::find_if(factors, is_empty);
      empty != factors.end() && factors.size() > 1) {
    return chain(input, empty->reshape_symint({sizes.back(), input.sym_size(-1)}), bias, out);
  }
  const auto steps = schedule(input, factors);
  const Tensor addend = bias.value_or(Tensor());
  const bool takes_bias = steps.back().factor == 0;
  Tensor tokens = input;
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    if (out.defined() && i + 2 < steps.size() && are_fusable(steps[i], steps[i + 1], factors)) {
      const at::TensorList pair = factors.slice(factors.size() - 2);
      tokens = gems::kron_linear(tokens.reshape({-1, pair[0].size(1) * pair[1].size(1)}), pair);
      ++i;
    } else {
      tokens = apply(steps[i], factors[steps[i].factor], tokens);
    }
  }
  tokens = apply(steps.back(), factors[steps.back().factor], tokens, takes_bias ? addend : Tensor(),
                 out);
  const bool adds = addend.defined() && !takes_bias;
  if (out.defined()) {
    return adds ? out.add_(addend) : out;
  }
  tokens = tokens.reshape_symint(sizes);
  return adds ? tokens.add(addend.to(tokens.scalar_type())) : tokens;
}

dispatch::Tensors chain_gradients(const Tensor& grad, const Tensor& input, at::TensorList factors,
                                  c10::IntArrayRef wanted) {
  dispatch::Tensors results;
  if (is_empty(grad) || is_empty(input)) {
    for (const int64_t operand : wanted) {
      results.push_back(
          grad.new_zeros_symint((operand ? factors[operand - 1] : input).sym_sizes()));
    }
    return results;
  }
  const dispatch::KeepDtype despite_autocast(grad);
  const auto steps = schedule(input, factors);
  const auto is_wanted = [&](size_t operand) {
    return std::ranges::find(wanted, static_cast<int64_t>(operand)) != wanted.end();
  };
  const auto has_wanted_factor = [&](const Step& step) { return is_wanted(1 + step.factor); };

  // What each step was given is computed again, as far as a gradient reads it.
  dispatch::Tensors given(steps.size());
  given[0] = input;
  for (size_t i = 1; std::any_of(steps.begin() + i, steps.end(), has_wanted_factor); ++i) {
    given[i] = apply(steps[i - 1], factors[steps[i - 1].factor], given[i - 1]);
  }
  dispatch::Tensors found(1 + factors.size());
  Tensor flowing = grad;
  for (size_t i = steps.size(); i-- > 0;) {
    const Tensor& factor = factors[steps[i].factor];
    if (has_wanted_factor(steps[i])) {
      found[1 + steps[i].factor] = factor_gradient(steps[i], factor.sym_sizes(), flowing, given[i]);
    }
    given[i].reset();
    if (is_wanted(0) || std::any_of(steps.begin(), steps.begin() + i, has_wanted_factor)) {
      flowing = apply(steps[i], factor.mH(), flowing);
    }
  }
  for (const int64_t operand : wanted) {
    results.push_back(operand ? found[operand] : flowing.reshape_symint(input.sym_sizes()));
  }
  return results;
}

std::vector<int64_t> chain_order(c10::SymIntArrayRef rows, c10::SymIntArrayRef columns) {
  TORCH_CHECK(rows.size() == columns.size(), "gems::_kron_linear_order: got ", rows.size(),
              " heights and ", columns.size(), " widths");
  std::vector<int64_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  // On a tie factor 0 goes last, because only its product can add the bias.
  std::ranges::sort(order, [&](int64_t x, int64_t y) {
    return std::pair(growth(rows[x], columns[x]), y) < std::pair(growth(rows[y], columns[y]), x);
  });
  return order;
}

}  // namespace gems::ops::kron_linear
