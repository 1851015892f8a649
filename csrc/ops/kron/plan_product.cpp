#include "ops/kron/plan_product.h"

#include "ops/aten_work.h"
#include "ops/kron/kernels.h"
#include "ops/pack.h"
#include "runtime/footprint.h"

namespace gems::ops::kron {
namespace {

using runtime::Target;
using Choice = runtime::Choice<Tactic>;

bool reads_addend(const Problem& problem) {
  return problem.addend && problem.addend->values.address;
}

// Of the first `elements` of the result, in the tensor whose stride along an axis `stride` gives.
template <class Stride>
runtime::Footprint footprint(const Problem& problem, Stride stride,
                             double elements = runtime::Footprint::kAll) {
  runtime::Footprint found(problem.element_bytes);
  for (const Axis& axis : problem.layout.axes()) {
    found.by(std::min<double>(elements, axis.size), std::invoke(stride, axis));
    elements /= axis.size;
  }
  return found;
}

auto in_factor(int factor) {
  return [factor](const Axis& axis) { return axis.factor_strides[factor]; };
}

void add_traffic(runtime::Work& work, const Problem& problem) {
  work.read_bytes = footprint(problem, in_factor(0)).bytes() +
                    footprint(problem, in_factor(1)).bytes() +
                    (reads_addend(problem) ? footprint(problem, &Axis::third_stride).bytes() : 0);
  work.written_bytes = footprint(problem, &Axis::product_stride).bytes();
}

// The result and the addend, as tensors with the layout's axes.
std::pair<View, View> result_and_addend(const Problem& problem) {
  View out{problem.out, {}, {}}, addend{problem.addend->values, {}, {}};
  for (const Axis& axis : problem.layout.axes()) {
    out.sizes.push_back(axis.size);
    out.strides.push_back(axis.product_stride);
    addend.strides.push_back(axis.third_stride);
  }
  addend.sizes = out.sizes;
  return {out, addend};
}

Problem in_place(Problem problem) {
  problem.layout = problem.layout.with_addend_in_place();
  problem.addend->values = problem.out;
  return problem;
}

void offer_kernels(const Offers& offers) {
  offer_tiled(offers);
  offer_flat(offers);
  offer_odd(offers);
}

// PyTorch's product is one broadcast multiplication. For each gradient it makes another and a sum,
// where gems reads once for both, so each counts for one more.
void offer_atens(Choice& choice, const Problem& problem, int gradients) {
  using runtime::kWarpSize;
  const Layout& layout = problem.layout;
  const Index elements = layout.count(0) * layout.count(1);
  runtime::Work work;
  add_traffic(work, problem);
  for (const int factor : {0, 1}) {
    work.requests +=
        footprint(problem, in_factor(factor), kWarpSize).lines() * elements / kWarpSize;
  }
  work = aten_elementwise(choice.target(), work, elements, layout.axes().size());
  choice.offer_aten(choice.candidate().launch("aten_mul_" + kind_of(problem.out.dtype),
                                              runtime::repeated(work, 1 + gradients)));
}

std::optional<Tactic> choose(const Target& target, const Problem& problem, int gradients) {
  const runtime::Pointer values = problem.addend.value_or(Addend()).values;
  const bool may_pack = values.address && values.address != problem.out.address;
  runtime::Key key(problem.out, problem.factors[0], problem.factors[1], problem.addend.has_value(),
                   values, may_pack, gradients);
  problem.layout.add_to(key);
  return runtime::choose<Tactic>(target, key, [&](Choice& choice) {
    offer_kernels({choice, choice.candidate(), problem, false});
    if (may_pack) {
      runtime::Candidate start = choice.candidate();
      const auto [out, addend] = result_and_addend(problem);
      price_pack(target, start.note("the addend"), out, addend);
      if (choice.is_worth_extending(start)) {
        offer_kernels({choice, start, in_place(problem), true});
      }
    }
    if (choice.wants_aten() && !problem.addend && problem.layout.rank(kBoth) == 0) {
      offer_atens(choice, problem, gradients);
    }
  });
}

}  // namespace

void Offers::add(Tactic tactic, runtime::Work work) const {
  const Target& target = choice.target();
  add_traffic(work, problem);
  const double asked = work.l2_bytes * target.multiprocessors;
  work.missed_bytes +=
      runtime::missed_bytes(target, asked, work.read_bytes + work.written_bytes, work.read_bytes);
  tactic.packs_addend = packs_addend;
  choice.offer(runtime::Candidate(start)
                   .launch(*tactic.program, work)
                   .note(std::max<Index>(tactic.chunk, 1), "steps"),
               tactic);
}

void run(const Target& target, const Problem& problem) {
  const Tactic tactic = choose(target, problem, 0).value();
  if (!tactic.packs_addend) {
    return tactic.run(target, problem, tactic);
  }
  const auto [out, addend] = result_and_addend(problem);
  pack(target, out, addend);
  tactic.run(target, in_place(problem), tactic);
}

bool is_priced_below_aten(const Target& target, const Problem& problem, int gradients) {
  return choose(target, problem, gradients).has_value();
}

}  // namespace gems::ops::kron
