// The ways to take kron_linear as a chain of matrix products. They follow from sizes alone.
//
// A token is a tensor with a dimension for each factor. In a straight route a factor acts along its
// dimension and leaves it in its place, so nothing is transposed and any order will do. But a large
// factor then meets many narrow matrices, and its gradient is a large matrix for each of them.
//
// In a rotating route each factor takes the dimension at one end of a batch's tokens, and puts its
// own at the other end. So every step is one large product, at the cost of one transposition.
#pragma once

#include <c10/util/FunctionRef.h>

#include "dispatch/saved.h"
#include "ops/kron_linear/problem.h"

namespace gems::ops::kron_linear {

// Neighbouring factors, whose Kronecker product is built if there are several.
struct Block : Sides {
  size_t first, end;
};

// Multiplies `count` matrices of its `columns` by `inner`, from the left.
struct Step : Sides {
  size_t block;
  bool is_pair;  // it applies the next block too, as a layer of its own
  Index count, inner;
  bool reads_by_columns, writes_by_columns;
  bool is_mixed = false;  // by the route's mixer, in a backward pass

  // It is one of a straight route's, with a factor on the left of each token.
  bool is_mixing() const { return !reads_by_columns && !writes_by_columns; }
  double read() const { return 1.0 * count * columns * inner; }
  double written() const { return 1.0 * count * rows * inner; }

  // The sizes of its tokens in memory, before and after.
  c10::DimVector input_sizes() const { return adjoint().result_sizes(); }
  c10::DimVector result_sizes() const {
    return {count, writes_by_columns ? inner : rows, writes_by_columns ? rows : inner};
  }

  // The one that takes a gradient back through it.
  Step adjoint() const {
    return {{columns, rows, is_batched}, block,           is_pair, count, inner,
            writes_by_columns,           reads_by_columns};
  }
};

struct Route {
  enum class Transposes { kNothing, kInput, kResult };

  c10::SmallVector<Block, 4> blocks;
  c10::SmallVector<Step, 4> steps{};
  Transposes transposes = Transposes::kNothing;
  // The bias as the last step's matrices, if that step can add it.
  std::optional<std::array<Index, 3>> bias_strides{};
  // Of mixer_backward: the variant for the backward pass of the steps that are `mixed`.
  const runtime::Program* mixer = nullptr;

  std::string label() const;
};

// A mixing step as a problem of its own, whose second factor stands for the identity. `x` and `y`
// are dense.
Problem mixer_problem(const Step& step, const Factor& factor, Index batches, runtime::Pointer x,
                      runtime::Pointer y);

// Those that may be the cheapest. Nothing is empty.
void for_each_route(const Problem& problem, c10::function_ref<void(Route&)> visit);

// For where there are no prices. It builds no weight, and has no pair.
Route plain_route(Index batches, Index tokens, c10::ArrayRef<Sides> factors);

// The order that takes the fewest multiplications: the factors that shrink the tokens go first.
c10::SmallVector<size_t, 4> cheapest_order(c10::ArrayRef<Sides> factors);

// What a backward pass asks of a step.
struct Needs {
  bool result;  // again, for a later step's factor's gradient
  bool factor_gradient, input_gradient;
};

// `wanted` is for the input, and then the factors. Whether one from `first` up to `end` is.
inline bool is_wanted(const dispatch::Wanted& wanted, size_t first, size_t end) {
  return std::any_of(wanted.begin() + 1 + first, wanted.begin() + 1 + end, std::identity());
}

c10::SmallVector<Needs, 4> needs_of(const Route& route, const dispatch::Wanted& wanted);

// Whether the first of two steps leaves its result to its mixer, which reads the same tokens. The
// factor must be square, so that the input's gradient overwrites the step's and memory does not
// grow. And no group of tokens may span two of the second factor's batches, for a NaN would cross
// over.
inline bool mixer_gives_result(const Route& route, c10::ArrayRef<Needs> needs) {
  const Step &first = route.steps.front(), &last = route.steps.back();
  return route.steps.size() == 2 && first.is_mixed && needs[0].result && !last.is_pair &&
         !last.is_mixed && first.rows == first.columns && (first.is_batched || !last.is_batched);
}

}  // namespace gems::ops::kron_linear
