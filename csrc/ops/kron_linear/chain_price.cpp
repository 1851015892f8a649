#include "ops/kron_linear/chain_price.h"

#include "ops/aten_work.h"
#include "ops/kron_linear/fused.h"
#include "ops/matmul/multiply.h"
#include "ops/pack.h"

namespace gems::ops::kron_linear {
namespace {

using matmul::as_batch;
using Transposes = Route::Transposes;

// Adds the parts of one route to a candidate, until it is too dear or a part cannot be done.
class Prices {
 public:
  Prices(const runtime::Ranking& ranking, const Problem& problem, const Route& route)
      : ranking_(ranking),
        target_(ranking.target()),
        problem_(problem),
        route_(route),
        candidate_(ranking.candidate()) {
    // No launch is faster than this share of the time that DRAM takes over its tokens.
    constexpr double kLeastShare = 0.75;
    double elements = 0;
    for (const Step& step : route.steps) {
      elements += step.read() + step.written();
      temporary_ = &step == &route.steps.back() ? temporary_ : std::max(temporary_, step.written());
    }
    const double rate = 1e3 * target_.profile->gpu().gigabytes_per_second;
    is_live_ =
        ranking.is_worth_extending(route.steps.size() + kLeastShare * bytes(elements) / rate);
    if (candidate_.is_described()) {
      candidate_.note(route.label());
    }
  }

  void offer_to(OfferRoute offer) {
    if (is_live()) {
      offer(candidate_.with_scratch(bytes(temporary_ + copies_)), route_);
    }
  }

  // Of the blocks of several factors, or of their gradients, under the rates of `name`.
  void build_weights(const char* name) {
    for (const Block& block : route_.blocks) {
      Sides sides = problem_.factors[block.first];
      for (size_t k = block.first + 1; k < block.end; ++k) {
        sides = kron_of(sides, problem_.factors[k]);
        const double size = Factor::fresh(sides, problem_.batches, dtype()).matrices.data.bytes();
        candidate_.launch(name, {.launches = 1, .written_bytes = size}).with_calls(1);
        candidate_.with_scratch(size);
      }
    }
  }

  void transpose_if(Transposes which, bool to_tokens) {
    if (route_.transposes == which && is_live()) {
      const Sides weight = problem_.weight();
      c10::DimVector sizes{problem_.batches,
                           which == Transposes::kInput ? weight.columns : weight.rows,
                           problem_.tokens};
      std::swap(sizes[2], sizes[2 - to_tokens]);
      const View out = View::fresh(sizes, dtype());
      Candidate copy = ranking_.candidate();
      price_pack(target_, copy, out, {out.data, sizes, {out.strides[0], 1, sizes[1]}});
      candidate_.add(copy);
      copies_ = std::max<double>(copies_, out.data.span);
    }
  }

  // Only the `last` of a forward pass has the bias and alpha.
  void apply(const Step& forward, bool adjoint, bool last = false) {
    if (!is_live()) {
      return;
    }
    const Step step = adjoint ? forward.adjoint() : forward;
    Batch bias;
    if (last && route_.bias_strides) {
      const auto [batch, row, column] = *route_.bias_strides;
      bias = as_batch(View{problem_.bias.data, step.result_sizes(), {batch, row, column}});
    }
    if (step.is_pair) {
      Problem pair = adjoint ? pair_problem(forward).adjoint() : pair_problem(forward);
      pair.bias = {bias.data, bias.row_stride, std::max<Index>(bias.column_stride, 1)};
      pair.alpha = last ? problem_.alpha : pair.alpha;
      return add_cheapest([&](const auto& offer) {
        offer_resident(target_, ranking_.candidate(), pair, offer);
        offer_wide(target_, ranking_.candidate(), pair, offer);
      });
    }
    Factor factor = weight(step.block);
    if (step.is_batched && step.count > problem_.batches) {
      factor = Factor::fresh(factor, step.count, dtype());
      aten_pass(factor.matrices.data.span);
      copies_ = std::max<double>(copies_, factor.matrices.data.span);
    }
    const Batch left = adjoint ? factor.matrices.transposed() : factor.matrices;
    const Batch right = matrices(step);
    step.writes_by_columns
        ? product(step.count, step.inner, step.rows, step.columns, right.transposed(),
                  left.transposed(), bias)
        : product(step.count, step.rows, step.inner, step.columns, left, right, bias);
  }

  void factor_gradient(const Step& step) {
    product(step.count, step.rows, step.columns, step.inner, matrices(step.adjoint()),
            matrices(step).transposed());
    const Index own = step.is_batched ? problem_.batches : 1, size = step.rows * step.columns;
    if (step.count > own) {
      const Index terms = step.count / own;
      if (c10::isComplexType(dtype())) {
        aten_pass(step.count * size, "pass_sum");
      } else {  // a product with ones
        const Batch all = dense(own, terms, size).transposed(), ones{unallocated(1, dtype())};
        matmul::price_product(target_, candidate_,
                              {own, size, 1, terms, dense(own, size, 1), all, ones, {}});
        aten_pass(1);
      }
      copies_ = std::max(copies_, 1.0 * step.count * size);
    }
  }

  void pair_gradients(const Step& step) {
    const Problem pair = pair_problem(step);
    add_cheapest([&](const auto& offer) {
      offer_gradients(target_, ranking_.candidate(), pair, fresh_gradients(pair, true, true),
                      offer);
    });
  }

  // False, with nothing added, if the route's mixer does not take the step.
  bool mix(size_t i, bool with_input, bool with_result) {
    const Step& step = route_.steps[i];
    const Sides sides = problem_.weight();
    const bool is_first = i == 0, is_last = i + 1 == route_.steps.size();
    if ((is_first && !problem_.x.is_dense(sides.columns)) ||
        (is_last && !problem_.y.is_dense(sides.rows))) {
      return false;
    }
    const Rows x = Rows::fresh(step.count, step.columns * step.inner, dtype());
    const Rows y = Rows::fresh(step.count, step.rows * step.inner, dtype());
    const Problem own =
        mixer_problem(step, weight(step.block), problem_.batches, (is_first ? problem_.x : x).data,
                      (is_last ? problem_.y : y).data);
    const MixerResults results{fresh_gradients(own, true, false).a, with_input ? x : Rows(),
                               with_result ? y : Rows()};
    return price_mixer(target_, candidate_, own, results, *route_.mixer);
  }

  // One of PyTorch's elementwise kernels.
  void aten_pass(Index elements, const char* name = "pass") {
    const runtime::Work traffic{.read_bytes = bytes(elements), .written_bytes = bytes(elements)};
    candidate_.launch(name, aten_elementwise(target_, traffic, elements, 2)).with_calls(1);
  }

 private:
  at::ScalarType dtype() const { return problem_.dtype(); }
  double bytes(double elements) const { return elements * problem_.element_bytes(); }
  bool is_live() { return is_live_ = is_live_ && ranking_.is_worth_extending(candidate_); }

  Factor weight(size_t number) const {
    const Block& block = route_.blocks[number];
    return block.end == block.first + 1 ? problem_.factors[block.first]
                                        : Factor::fresh(block, problem_.batches, dtype());
  }

  Problem pair_problem(const Step& step) const {
    const Index tokens = step.count * step.inner;
    return {step.count,
            step.inner,
            {weight(step.block), weight(step.block + 1)},
            Rows::fresh(tokens, step.columns, dtype()),
            Rows::fresh(tokens, step.rows, dtype())};
  }

  // Of the fused kernels that `offer_all` offers. Without one, the route is no different from
  // another that has no pair.
  void add_cheapest(const auto& offer_all) {
    std::optional<Candidate> best;
    offer_all([&](const Candidate& other, const auto&) {
      best = best && best->microseconds() <= other.microseconds() ? best : other;
    });
    is_live_ = is_live_ && best;
    candidate_.add(best.value_or(ranking_.candidate())).with_calls(1);
  }

  Batch dense(Index count, Index rows, Index columns) const {
    return as_batch(View::fresh({count, rows, columns}, dtype()));
  }

  Batch matrices(const Step& step) const {
    const Batch all = as_batch(View::fresh(step.input_sizes(), dtype()));
    return step.reads_by_columns ? all.transposed() : all;
  }

  void product(Index count, Index rows, Index columns, Index size_k, Batch a, Batch b,
               Batch bias = {}) {
    if (is_live()) {
      matmul::price_product(
          target_.for_a_step(), candidate_.with_calls(1),
          {count, rows, columns, size_k, dense(count, rows, columns), a, b, bias});
    }
  }

  const runtime::Ranking& ranking_;
  const Target& target_;
  const Problem& problem_;
  const Route& route_;
  Candidate candidate_;
  bool is_live_;
  double temporary_ = 0, copies_ = 0;  // in elements: the most between two steps, and beside those
};

void offer_route_backward(const runtime::Ranking& ranking, const Problem& problem,
                          const Route& route, c10::ArrayRef<Needs> needs, OfferRoute offer) {
  const bool defers = mixer_gives_result(route, needs);
  Prices prices(ranking, problem, route);
  prices.build_weights("weight_built");
  if (needs[0].factor_gradient || needs[0].result) {
    prices.build_weights("weight_split");
    prices.transpose_if(Transposes::kInput, /*to_tokens=*/false);
  }
  prices.transpose_if(Transposes::kResult, /*to_tokens=*/false);
  for (size_t i = 0; i < needs.size(); ++i) {
    const Step& step = route.steps[i];
    if (needs[i].result && !defers) {
      prices.apply(step, /*adjoint=*/false);
    }
    if (step.is_mixed) {
      TORCH_INTERNAL_ASSERT(prices.mix(i, needs[i].input_gradient, defers));
      continue;
    }
    if (needs[i].factor_gradient) {
      step.is_pair ? prices.pair_gradients(step) : prices.factor_gradient(step);
    }
    if (needs[i].input_gradient) {
      prices.apply(step, /*adjoint=*/true);
    }
  }
  if (needs[0].input_gradient) {
    prices.transpose_if(Transposes::kInput, /*to_tokens=*/true);
  }
  prices.offer_to(offer);
}

}  // namespace

void offer_chains(const runtime::Ranking& ranking, const Problem& problem, OfferRoute offer) {
  for_each_route(problem, [&](const Route& route) {
    Prices prices(ranking, problem, route);
    prices.build_weights("weight_built");
    prices.transpose_if(Transposes::kInput, /*to_tokens=*/false);
    for (const Step& step : route.steps) {
      prices.apply(step, /*adjoint=*/false, &step == &route.steps.back());
    }
    prices.transpose_if(Transposes::kResult, /*to_tokens=*/true);
    if (problem.bias.data.address && !route.bias_strides) {
      prices.aten_pass(problem.all_tokens() * problem.weight().rows);
    }
    prices.offer_to(offer);
  });
}

void offer_chain_gradients(const runtime::Ranking& ranking, const Problem& problem,
                           const dispatch::Wanted& wanted, OfferRoute offer) {
  const auto mixers = mixer_variants(ranking.target(), problem.dtype());
  for_each_route(problem, [&](Route& route) {
    const auto needs = needs_of(route, wanted);
    offer_route_backward(ranking, problem, route, needs, offer);
    for (const runtime::Program* mixer : mixers) {
      route.mixer = mixer;
      for (size_t i = 0; i < needs.size(); ++i) {
        route.steps[i].is_mixed = route.steps[i].is_mixing() && needs[i].factor_gradient &&
                                  Prices(ranking, problem, route).mix(i, true, true);
      }
      if (std::ranges::any_of(route.steps, &Step::is_mixed)) {
        offer_route_backward(ranking, problem, route, needs, offer);
      }
    }
  });
}

}  // namespace gems::ops::kron_linear
