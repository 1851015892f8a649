// gather's gradient from lists of terms: gems_kernels/scatter_rows.py.
#include "dispatch/tensors.h"
#include "kernels/scatter_rows.h"
#include "ops/gather/routes.h"

namespace gems::ops::gather {
namespace {

using kernels::ScatterLink;
using kernels::ScatterRows;
using kernels::ScatterSpill;
using runtime::ceil_div;
using runtime::Plan;
using runtime::Pointer;
using runtime::Target;
using runtime::Work;

// The result as a matrix, with a layout of the terms whose source strides count its rows.
struct Rows {
  Layout terms;
  Index count, width;
};

std::optional<Rows> as_rows(const Gradient& gradient) {
  Layout terms = gradient.layout();
  if (!terms.picks_rows() || !terms.fits_kernels()) {
    return std::nullopt;
  }
  const Index width = terms.axes[0].size, elements = gradient.out.data.span;
  terms.axes.erase(terms.axes.begin());
  Index left_over = elements % width | terms.stride % width;
  terms.stride /= width;
  for (Axis& axis : terms.axes) {
    left_over |= axis.strides[kSource] % width;
    axis.strides[kSource] /= width;
  }
  return left_over ? std::nullopt : std::optional(Rows{terms, elements / width, width});
}

struct Plans {
  Pointer scratch;  // all of it, as fp32
  Plan<ScatterLink> link;
  Plan<ScatterSpill> spill;
  Plan<ScatterRows> rows;
};

// The scratch is at `address`. The first two plans have no variant where none accepts them.
Plans plan_for(const Target& target, const Rows& rows, const runtime::Variant<ScatterRows>& variant,
               uint64_t address) {
  const Layout& layout = rows.terms;
  const Index terms = layout.count();
  Plans plans{{address, 0, at::kFloat}, {}, {}, {&variant, {}}};
  const auto take = [&](Index count, at::ScalarType dtype) {
    const Index taken = std::exchange(plans.scratch.span, plans.scratch.span + count);
    return Pointer{address + taken * sizeof(float), count, dtype};
  };
  const Pointer sums = take(terms / (variant.config.listed + 1) * rows.width, at::kFloat);
  const Pointer counts = take(rows.count, at::kInt), heads = take(rows.count, at::kInt);
  const Pointer slots = take(rows.count, at::kInt), links = take(terms, at::kInt);
  const Pointer grad = layout.tensors[kValues];
  const runtime::Dims dims = layout.dims();

  plans.link.args = {layout.tensors[kIndex], counts, heads, slots,       links,
                     take(1, at::kInt),      terms,  dims,  layout.size, layout.stride};
  plans.spill.args = {grad, sums, slots, links, terms, dims, rows.width};
  plans.rows.args = {layout.tensors[kSource],
                     grad,
                     sums,
                     counts,
                     heads,
                     slots,
                     links,
                     rows.count,
                     dims,
                     rows.width};
  plans.link.take_first(target);
  plans.spill.take_first(target);
  if (plans.link.variant && plans.spill.variant) {
    const ScatterSpill::Config& spill = plans.spill.variant->config;
    plans.link.grid[0] = ceil_div(terms, plans.link.variant->config.block);
    plans.spill.grid[0] =
        ceil_div(terms, spill.terms) * ceil_div(rows.width, spill.block * spill.steps);
    plans.rows.grid[0] =
        ceil_div(rows.count, variant.config.rows) * ceil_div(rows.width, variant.config.block);
  }
  return plans;
}

void run(const Target& target, const Gradient& gradient, const Route& route) {
  const Rows rows = as_rows(gradient).value();
  const auto& variant = *static_cast<const runtime::Variant<ScatterRows>*>(route.program);
  const at::Tensor scratch = dispatch::allocate({route.split.chunk}, at::kFloat, target.device);
  const Plans plans = plan_for(target, rows, variant, runtime::pointer_to(scratch).address);
  fill(target, plans.scratch);
  runtime::launch(target, plans.link);
  runtime::launch(target, plans.spill);
  runtime::launch(target, plans.rows);
}

// For random indices.
void price(const Target& target, runtime::Candidate& candidate, const Plans& plans,
           const Layout& layout) {
  const ScatterRows::Args& args = plans.rows.args;
  const auto terms = static_cast<double>(plans.link.args.terms);
  const double each = terms / args.rows,
               listed = std::min<double>(each, plans.rows.variant->config.listed);
  const double read = layout.walked(kValues).bytes(), spilled = 1 - listed / each;
  const auto launch = [&](const auto& plan, const Work& work, double steps) {
    const Index occupancy = runtime::occupancy(target, *plan.variant);
    candidate.launch(*plan.variant,
                     runtime::scheduled(target, work, plan.grid[0], steps, occupancy));
  };
  price_fill(target, candidate.with_scratch(plans.scratch.bytes()), plans.scratch);
  launch(plans.link,
         {.read_bytes = layout.walked(kIndex).bytes(), .atomics = 2 * terms, .collisions = each},
         1);
  launch(plans.spill,
         {.read_bytes = spilled * read,
          .atomics = spilled * terms * args.width * sizeof(float) / runtime::kSectorBytes,
          .collisions = spilled * each},
         1);
  // A program walks as far as the longest of its lists.
  const double row_bytes = args.out.bytes() / args.rows;
  launch(plans.rows,
         {.read_bytes = (1 - spilled) * read,
          .written_bytes = args.out.bytes(),
          .cut_bytes = (read + args.out.bytes()) * runtime::cuts(row_bytes)},
         listed + std::sqrt(listed));
}

}  // namespace

// A route's `split.chunk` is the size of its scratch.
void offer_rows(Routes& routes, const Gradient& gradient) {
  const Target& target = routes.target();
  const std::optional<Rows> rows = as_rows(gradient);
  if (!rows) {
    return;
  }
  for (const auto& variant : ScatterRows::variants) {
    const Plans plans = plan_for(target, *rows, variant, unallocated(0, at::kFloat).address);
    if (plans.link.variant && plans.spill.variant && variant.accepts(plans.rows.args) &&
        runtime::runs_on(target, variant)) {
      runtime::Candidate candidate = routes.candidate();
      price(target, candidate, plans, gradient.layout());
      routes.offer(candidate, {run, &variant, {plans.scratch.span, 1}});
    }
  }
}

}  // namespace gems::ops::gather
