#include "ops/kron_linear/chain_price.h"

#include "ops/kron_linear/chain.h"
#include "ops/matmul/multiply.h"

namespace gems::ops::kron_linear {
namespace {

using matmul::as_batch;
using runtime::Batch;
using runtime::Index;

// The products of chain.cpp, for one of its steps.
class StepPrices {
 public:
  // The first factor acts on `inner` columns of each token, and the second on `outer` rows.
  StepPrices(const runtime::Target& target, runtime::Candidate& candidate, const at::Tensor& factor,
             Index outer, Index inner)
      : target_(target),
        candidate_(candidate),
        dtype_(factor.scalar_type()),
        factor_(as_batch(factor)),
        rows_(factor.size(0)),
        columns_(factor.size(1)),
        outer_(outer),
        inner_(inner) {}

  void forward() const { apply(factor_, rows_, columns_); }
  void backward() const { apply(factor_.transposed(), columns_, rows_); }

  void factor_gradient() const {
    if (inner_ == 1) {
      return add(1, rows_, columns_, outer_, dense(1, outer_, rows_).transposed(),
                 dense(1, outer_, columns_));
    }
    add(outer_, rows_, columns_, inner_, dense(outer_, rows_, inner_),
        dense(outer_, columns_, inner_).transposed());
    add(1, rows_ * columns_, 1, outer_, dense(1, outer_, rows_ * columns_).transposed(),
        dense(1, outer_, 1));
  }

 private:
  Batch dense(Index batches, Index rows, Index columns) const {
    return as_batch(View::fresh({batches, rows, columns}, dtype_));
  }

  void add(Index batches, Index rows, Index columns, Index size_k, Batch a, Batch b) const {
    matmul::price_product(
        target_, candidate_.with_calls(1),
        {batches, rows, columns, size_k, dense(batches, rows, columns), a, b, {}});
  }

  void apply(const Batch& matrix, Index rows, Index columns) const {
    if (inner_ == 1) {
      return add(1, outer_, rows, columns, dense(1, outer_, columns), matrix.transposed());
    }
    add(outer_, rows, inner_, columns, matrix, dense(outer_, columns, inner_));
  }

  const runtime::Target& target_;
  runtime::Candidate& candidate_;
  at::ScalarType dtype_;
  Batch factor_;
  Index rows_, columns_, outer_, inner_;
};

struct Steps {
  int64_t first_factor;
  StepPrices first, second;
};

Steps steps_of(const runtime::Target& target, runtime::Candidate& candidate, Index tokens,
               at::TensorList factors) {
  const at::Tensor &a = factors[0], &b = factors[1];
  const bool a_first =
      chain_order({a.sym_size(0), b.sym_size(0)}, {a.sym_size(1), b.sym_size(1)})[0] == 0;
  const StepPrices of_a(target, candidate, a, tokens, b.size(a_first ? 1 : 0));
  const StepPrices of_b(target, candidate, b, tokens * a.size(a_first ? 0 : 1), 1);
  const Index between = a_first ? a.size(0) * b.size(1) : a.size(1) * b.size(0);  // of one token
  candidate.with_scratch(1.0 * tokens * between * a.element_size());
  return a_first ? Steps{0, of_a, of_b} : Steps{1, of_b, of_a};
}

}  // namespace

void price_chain(const runtime::Target& target, runtime::Candidate& candidate, int64_t tokens,
                 at::TensorList factors) {
  const Steps steps = steps_of(target, candidate, tokens, factors);
  steps.first.forward();
  steps.second.forward();
}

void price_chain_gradients(const runtime::Target& target, runtime::Candidate& candidate,
                           int64_t tokens, at::TensorList factors, std::array<bool, 3> wanted) {
  const auto [first_factor, first, second] = steps_of(target, candidate, tokens, factors);
  if (wanted[2 - first_factor]) {
    first.forward();
    second.factor_gradient();
  }
  if (wanted[0] || wanted[1 + first_factor]) {
    second.backward();
  }
  if (wanted[1 + first_factor]) {
    first.factor_gradient();
  }
  if (wanted[0]) {
    first.backward();
  }
}

}  // namespace gems::ops::kron_linear
