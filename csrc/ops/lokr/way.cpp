#include "ops/lokr/way.h"

#include <bit>

#include "ops/kron_linear/multiply.h"
#include "ops/lokr/small_products.h"
#include "ops/matmul/arithmetic.h"
#include "runtime/choice.h"

namespace gems::ops::lokr {
namespace {

using kron_linear::Factor;
using kron_linear::Problem;
using kron_linear::Rows;
using runtime::Candidate;
using runtime::Target;
using Form = Way::Form;
using Problems = c10::SmallVector<Problem, 2>;  // one for each stage

// A stage takes the host about as long as so many calls of operators, with its views and its
// choice.
constexpr int kCallsInAStage = 8;

Sides sides_of(at::TensorList parts) { return {parts.front().size(0), parts.back().size(1)}; }

// Pricing every way is slow, and a batch's length may change at each step. So similar ones share a
// choice.
Index rounded_tokens(const at::Tensor& input) {
  const uint64_t tokens = input.numel() / input.size(-1);
  return runtime::round_up(tokens, std::max<Index>(std::bit_floor(tokens) / 2, 1));
}

// Of an adapter whose second factor has two parts.
void for_each_way(const Adapter& adapter, Index element_bytes, c10::function_ref<void(Way)> visit) {
  visit({});
  const Sides a = sides_of(adapter.first), b = sides_of(adapter.second);
  const Index rank = adapter.second[0].size(1);
  for (const auto& [form, rows, width] : {std::tuple(Form::kWithDown, a.rows, b.rows),
                                          std::tuple(Form::kWithUp, a.columns, b.columns)}) {
    // A fold stays within a token, for its zeros would carry a NaN to the next.
    for (Index fold = 1; rows % fold == 0 && fold * std::max(width, rank) <= kLongestSide;
         fold *= 2) {
      visit({form, fold});
      if (fold * width * element_bytes % runtime::kSectorBytes == 0) {
        break;
      }
    }
  }
}

Problems problems_of(const Way& way, c10::ArrayRef<Sides> factors, Index elements,
                     at::ScalarType dtype) {
  Problems problems;
  for (const Way::Stage& stage : way.stages()) {
    Problem& problem = problems.emplace_back();
    for (const size_t k : stage) {
      problem.factors.push_back(Factor::fresh(factors[k], 1, dtype));
    }
    const Sides weight = problem.weight();
    problem.tokens = elements / weight.columns;
    problem.x = Rows::fresh(problem.tokens, weight.columns, dtype);
    problem.y = Rows::fresh(problem.tokens, weight.rows, dtype);
    elements = problem.y.data.span;
  }
  return problems;
}

// `price` adds a way's stages to its candidate, or is false if it cannot be taken. `pass` tells
// that function from the others.
Way choose(const Target& target, const at::Tensor& input, const Adapter& adapter, Index pass,
           c10::function_ref<bool(Candidate&, Problems)> price) {
  if (adapter.second.size() == 1) {
    return {};
  }
  const Index tokens = rounded_tokens(input);
  const at::ScalarType dtype = input.scalar_type();
  const Sides a = sides_of(adapter.first);
  runtime::Key key(pass, tokens, static_cast<Index>(dtype),
                   static_cast<Index>(matmul::arithmetic_for(dtype)), a.rows, a.columns,
                   adapter.second[0].sizes(), adapter.second[1].sizes());
  return *runtime::choose<Way>(target, key, [&](runtime::Choice<Way>& choice) {
    for_each_way(adapter, input.element_size(), [&](Way way) {
      const auto factors = way.factors(adapter);
      const Problems problems = problems_of(way, factors, tokens * input.size(-1), dtype);
      Candidate candidate = choice.candidate().note(way.label());
      if (problems.size() > 1) {
        candidate.with_scratch(problems[0].y.data.bytes());
      }
      SmallProducts::price(target, candidate, factors[1].rows, factors[1].columns, 1);
      if (price(candidate, problems)) {
        choice.offer(candidate, way);
      }
    });
  });
}

}  // namespace

c10::SmallVector<Way::Stage, 2> Way::stages() const {
  switch (form) {
    case Form::kWithDown:
      return {{0, 2}, {1}};
    case Form::kWithUp:
      return {{2}, {0, 1}};
    default:
      return {{0, 1}};
  }
}

c10::SmallVector<Sides, 3> Way::factors(const Adapter& adapter) const {
  if (form == Form::kWhole) {
    return {sides_of(adapter.first), sides_of(adapter.second)};
  }
  const auto folded_if = [&](Form with_the_other, const at::Tensor& matrix) {
    const Index copies = form == with_the_other ? fold : 1;
    return kron_of(Sides{copies, copies}, sides_of(matrix));
  };
  return {sides_of(adapter.first), folded_if(Form::kWithDown, adapter.second[0]),
          folded_if(Form::kWithUp, adapter.second[1])};
}

std::string Way::label() const {
  const char* name = form == Form::kWhole      ? "the second factor whole"
                     : form == Form::kWithDown ? "a with down"
                                               : "a with up";
  return fold == 1 ? name : c10::str(name, " and ", fold, " rows at a time");
}

Way choose_forward(const Target& target, const at::Tensor& input, const Adapter& adapter,
                   Addend addend) {
  const auto price = [&](Candidate& candidate, Problems problems) {
    Problem& last = problems.back();
    if (addend == Addend::kShared && last.factors.size() == 1) {
      return false;  // its rows are parts of tokens, which share no addend
    }
    if (addend != Addend::kNothing) {
      last.bias = last.y;
      last.bias.data.address += runtime::kLineBytes;  // it is not the result
      last.bias.stride *= addend == Addend::kForEachToken;
      last.bias.data.span /= addend == Addend::kShared ? last.tokens : 1;
    }
    for (const Problem& problem : problems) {
      kron_linear::price_multiply(target, candidate.with_calls(kCallsInAStage), problem);
    }
    return true;
  };
  return choose(target, input, adapter, static_cast<Index>(addend), price);
}

Way choose_backward(const Target& target, const at::Tensor& input, const Adapter& adapter,
                    bool wants_input) {
  const auto price = [&](Candidate& candidate, const Problems& problems) {
    if (problems.size() > 1) {
      // Only the input was saved.
      kron_linear::price_multiply(target, candidate.with_calls(kCallsInAStage), problems[0]);
    }
    // From the gradient of a whole b, its parts' are sums along its sides.
    const Sides b = problems[0].factors.back();
    SmallProducts::price(target, candidate, 1, 1,
                         problems.size() > 1 ? 1 : std::max(b.rows, b.columns));
    for (const Problem& problem : problems) {
      dispatch::Wanted wanted(1 + problem.factors.size(), true);
      wanted[0] = wants_input || &problem != &problems[0];
      kron_linear::price_differentiate(target, candidate.with_calls(kCallsInAStage), problem,
                                       wanted);
    }
    return true;
  };
  return choose(target, input, adapter, -1 - wants_input, price);
}

}  // namespace gems::ops::lokr
