#include "kernels/kron_linear_vectors.h"
#include "ops/kron_linear/stacks.h"

namespace gems::ops::kron_linear {
namespace {

using kernels::KronLinearVectors;
using Args = KronLinearVectors::Args;
using Variant = runtime::Variant<KronLinearVectors>;

Args arguments(const Problem& problem) {
  const Factor& b = problem.factors[1];
  auto args = arguments_for<Args>(problem);
  args.b = b.matrices;
  args.b_rows = b.rows;
  args.b_columns = b.columns;
  args.out = problem.y.matrices(args.a_rows, b.rows);
  args.bias = problem.bias.matrices(args.a_rows, b.rows);
  args.alpha = problem.alpha;
  args.beta = problem.beta;
  return args;
}

template <class Visit>
void for_each_fitting(const Target& target, const Problem& problem, Visit visit) {
  const Args args = arguments(problem);
  const Index side = std::max({args.a_rows, args.a_columns, args.b_rows, args.b_columns});
  runtime::for_each_variant<KronLinearVectors>(target, args, [&](const Variant& variant) {
    if (side <= variant.config.side && problem.batches <= runtime::kMaxGrid[0]) {
      visit(variant);
    }
  });
}

void price(const Target& target, Candidate& candidate, const Problem& problem,
           const Variant& variant) {
  const double multiply_adds = 2 * std::pow(variant.config.side, 3) * problem.batches;
  candidate.launch(variant,
                   runtime::scheduled(target, streaming(problem, 1, 1, 1, multiply_adds),
                                      problem.batches, 1, runtime::occupancy(target, variant)));
}

void run(const Target& target, const Problem& problem, const runtime::Program& program) {
  runtime::launch(target, runtime::Plan<KronLinearVectors>{&variant_of<KronLinearVectors>(program),
                                                           arguments(problem),
                                                           {problem.batches, 1}});
}

// The variant of `like`'s side that reads the factors as they lie, or null.
const Variant* twin_for(const Target& target, const Problem& problem, const Variant& like) {
  const Variant* found = nullptr;
  for_each_fitting(target, problem, [&](const Variant& variant) {
    found = variant.config.side == like.config.side && found != &like ? &variant : found;
  });
  return found;
}

// For a vector's gradient G: a^T G b, G b X^T and G^T a X, as far as they are wanted.
c10::SmallVector<Problem, 3> gradients_as_layers(const Problem& problem,
                                                 const FactorGradients& results) {
  const Factor &a = problem.factors[0], &b = problem.factors[1];
  const Factor grad{{a.rows, b.rows, true}, problem.y.matrices(a.rows, b.rows)};
  const Factor x{{a.columns, b.columns, true}, problem.x.matrices(a.columns, b.columns)};
  const auto as_vectors = [](const Factor& factor) {
    return Rows{factor.matrices.data, factor.matrices.batch_stride};
  };
  c10::SmallVector<Problem, 3> layers;
  const auto add = [&](const Factor& left, const Rows& middle, const Factor& right, Rows result) {
    if (result.data.span > 0) {
      layers.push_back({problem.batches, 1, {left, right}, middle, result});
    }
  };
  add(a.transposed(), problem.y, b.transposed(), results.x);
  add(grad, as_vectors(b), x, {results.a, a.rows * a.columns});
  add(grad.transposed(), as_vectors(a), x.transposed(), {results.b, b.rows * b.columns});
  return layers;
}

void run_gradients(const Target& target, const Problem& problem, const FactorGradients& results,
                   const runtime::Program& first) {
  for (const Problem& layer : gradients_as_layers(problem, results)) {
    run(target, layer, *twin_for(target, layer, variant_of<KronLinearVectors>(first)));
  }
}

}  // namespace

void offer_vectors(const Target& target, const Candidate& start, const Problem& problem,
                   OfferFused offer) {
  if (problem.tokens == 1) {
    for_each_fitting(target, problem, [&](const Variant& variant) {
      Candidate candidate = start;
      price(target, candidate, problem, variant);
      offer(candidate, {run, &variant});
    });
  }
}

void offer_vector_gradients(const Target& target, const Candidate& start, const Problem& problem,
                            const FactorGradients& results, OfferGradients offer) {
  const auto is_dense = [](const Factor& factor) {
    return factor.matrices.column_stride == 1 && factor.matrices.row_stride == factor.columns;
  };
  if (problem.tokens != 1 || !std::ranges::all_of(problem.factors, is_dense)) {
    return;
  }
  const auto layers = gradients_as_layers(problem, results);
  for_each_fitting(target, layers.front(), [&](const Variant& first) {
    Candidate candidate = start;
    for (const Problem& layer : layers) {
      const Variant* variant = twin_for(target, layer, first);
      if (!variant) {
        return;
      }
      price(target, candidate, layer, *variant);
    }
    offer(candidate, {run_gradients, &first, results.x.data.span > 0});
  });
}

}  // namespace gems::ops::kron_linear
