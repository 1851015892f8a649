#include "ops/gather/plan_gather.h"

#include "dispatch/tensors.h"
#include "kernels/gather.h"
#include "ops/aten_work.h"
#include "ops/gather/layout.h"
#include "ops/pack.h"
#include "runtime/choice.h"

namespace gems::ops::gather {
namespace {

using kernels::Gather;
using runtime::ceil_div;
using runtime::Target;
using runtime::Work;

struct Operands {
  View out, index, source;
  int64_t dim;
};

constexpr int kNoAxis = -1;

struct Pick {
  bool packs_index = false, packs_source = false;
  // An outer axis along which the index is expanded: a program reads it once for several steps.
  int repeated = kNoAxis;
  const runtime::Variant<Gather>* variant = nullptr;
};
using Choice = runtime::Choice<Pick>;

// Where the index is expanded along contiguous rows, a few neighbours move as one wider element.
Layout as_widest_elements(Layout layout) {
  Index bytes = static_cast<Index>(c10::elementSize(layout.tensors[kValues].dtype)), run = 1;
  if (layout.picks_rows()) {
    // The lowest bit that is set is the largest power of two that divides them all.
    auto bits = static_cast<Index>(layout.tensors[kValues].address |
                                   layout.tensors[kSource].address | runtime::kVectorBytes) /
                    bytes |
                layout.axes[0].size | layout.stride;
    for (size_t d = 1; d < layout.axes.size(); ++d) {
      bits |= layout.axes[d].strides[kValues] | layout.axes[d].strides[kSource];
    }
    run = bits & -bits;
    layout.axes[0].size /= run;
    layout.stride /= run;
    for (size_t d = 1; d < layout.axes.size(); ++d) {
      layout.axes[d].strides[kValues] /= run;
      layout.axes[d].strides[kSource] /= run;
    }
    if (layout.axes[0].size == 1) {
      layout.axes.erase(layout.axes.begin());
    }
  }
  for (const Role role : {kValues, kSource}) {
    layout.tensors[role].span /= run;
    layout.tensors[role].dtype = bits_of(bytes * run);
  }
  return layout;
}

runtime::Grid grid_for(const Gather::Args& args, const Gather::Config& config) {
  return {ceil_div(args.count, config.block * config.vector),
          ceil_div(args.repeats, config.repeat)};
}

Layout layout_of(const Operands& operands) {
  return as_widest_elements({operands.out, operands.index, operands.source, operands.dim});
}

// Takes that axis out of the layout.
Axis remove(Layout& layout, int axis) {
  if (axis == kNoAxis) {
    return {1, {}};
  }
  const Axis removed = layout.axes[axis];
  layout.axes.erase(layout.axes.begin() + axis);
  return removed;
}

Gather::Args describe(const Layout& layout, const Axis& repeated) {
  return {.out = layout.tensors[kValues],
          .index = layout.tensors[kIndex],
          .source = layout.tensors[kSource],
          .count = layout.count(),
          .dims = layout.dims(),
          .size = layout.size,
          .stride = layout.stride,
          .repeats = repeated.size,
          .out_repeat_stride = repeated.strides[kValues],
          .source_repeat_stride = repeated.strides[kSource]};
}

Work with_traffic(Work work, const Layout& layout) {
  work.read_bytes = layout.walked(kIndex).bytes() + layout.picked().bytes;
  work.written_bytes = layout.walked(kValues).bytes();
  return work;
}

void offer_variants(Choice& choice, const runtime::Candidate& start, Pick pick,
                    const Layout& whole) {
  const Target& target = choice.target();
  Layout layout = whole;
  const Axis repeated = remove(layout, pick.repeated);
  const Gather::Args args = describe(layout.first_piece(), repeated);
  const Index pieces = layout.count() / args.count;
  runtime::for_each_variant<Gather>(target, args, [&](const auto& variant) {
    const Gather::Config& config = variant.config;
    const auto [across, down] = grid_for(args, config);
    if (down > runtime::kMaxGrid[1]) {
      return;
    }
    const Work visits =
        layout.visits(target, config.block * config.vector, runtime::kWarpSize * config.vector);
    Work work =
        runtime::scheduled(target, with_traffic(runtime::repeated(visits, repeated.size), whole),
                           across * down * pieces, 1, runtime::occupancy(target, variant));
    work.launches = pieces;
    pick.variant = &variant;
    choice.offer(runtime::Candidate(start)
                     .launch(variant, work)
                     .note(pick.repeated == kNoAxis ? "" : "sharing the index"),
                 pick);
  });
}

View dense(const View& tensor) { return View::fresh(tensor.sizes, tensor.data.dtype); }

void offer_packed(Choice& choice, Operands operands, Pick pick) {
  runtime::Candidate start = choice.candidate();
  const auto replace = [&](View& tensor, const char* name) {
    const View given = std::exchange(tensor, dense(tensor));
    price_pack(choice.target(), start.note(name).with_scratch(tensor.data.bytes()), tensor, given);
  };
  if (pick.packs_index) {
    replace(operands.index, "the index");
  }
  if (pick.packs_source) {
    replace(operands.source, "the input");
  }
  if (!choice.is_worth_extending(start)) {
    return;
  }
  const Layout layout = layout_of(operands);
  offer_variants(choice, start, pick, layout);
  constexpr Index kMinRun = 256;  // a program's worth of elements inside the axis
  Index inside = 1;
  for (size_t d = 0; d < layout.axes.size(); inside *= layout.axes[d++].size) {
    if (layout.axes[d].strides[kIndex] == 0 && inside >= kMinRun) {
      pick.repeated = static_cast<int>(d);
      return offer_variants(choice, start, pick, layout);
    }
  }
}

void offer_atens(Choice& choice, const Operands& operands) {
  constexpr Index kPerProgram = 1024;
  const Layout layout(operands.out, operands.index, operands.source, operands.dim);
  const Work work =
      with_traffic(layout.visits(choice.target(), kPerProgram, runtime::kWarpSize), layout);
  // It has a kernel of its own for whole rows of a matrix.
  const bool rows = layout.picks_rows() && layout.axes.size() == 2;
  choice.offer_aten(choice.candidate().launch(
      "aten_gather_" + kind_of(bits_of(c10::elementSize(operands.out.data.dtype))) +
          (rows ? "_rows" : "_elements"),
      aten_elementwise(choice.target(), work, layout.count(), layout.axes.size())));
}

std::optional<Pick> choose(const Target& target, const Operands& operands) {
  runtime::Key key(operands.dim);
  add_views(key, operands.out, operands.index, operands.source);
  return runtime::choose<Pick>(target, key, [&](Choice& choice) {
    // The axes of dense tensors merge, and the lines along them lie together. An expanded one is
    // worth no copy that would dwarf both it and the result.
    const auto may_gain = [&](const View& tensor) {
      constexpr double kMostGrowth = 4;
      return tensor.data.address && !tensor.is_contiguous() &&
             dense(tensor).data.span <=
                 kMostGrowth * std::max(tensor.data.span, dense(operands.out).data.span);
    };
    for (int index = 0; index <= may_gain(operands.index); ++index) {
      for (int source = 0; source <= may_gain(operands.source); ++source) {
        offer_packed(choice, operands, {index != 0, source != 0});
      }
    }
    if (choice.wants_aten()) {
      offer_atens(choice, operands);
    }
  });
}

// Points `tensor` to its dense copy, which the result owns.
at::Tensor make_dense(const Target& target, View& tensor) {
  const at::Tensor copy = dispatch::allocate(c10::fromIntArrayRefUnchecked(tensor.sizes),
                                             tensor.data.dtype, target.device);
  pack(target, View::of(copy), tensor);
  tensor = View::of(copy);
  return copy;
}

void choose_and_run(const Target& target, Operands operands) {
  const Pick pick = choose(target, operands).value();
  const at::Tensor index_copy =
      pick.packs_index ? make_dense(target, operands.index) : at::Tensor();
  const at::Tensor source_copy =
      pick.packs_source ? make_dense(target, operands.source) : at::Tensor();
  Layout layout = layout_of(operands);
  const Axis repeated = remove(layout, pick.repeated);
  layout.for_each_piece([&](const Layout& piece) {
    runtime::Plan<Gather> plan{pick.variant, describe(piece, repeated)};
    plan.grid = grid_for(plan.args, plan.variant->config);
    runtime::launch(target, plan);
  });
}

}  // namespace

void copy_elements(const Target& target, const at::Tensor& out, const at::Tensor& source,
                   int64_t dim, const at::Tensor& index) {
  runtime::within_memory(target, [&](const Target& own) {
    choose_and_run(own, {View::of(out), View::of(index), View::of(source), dim});
  });
}

const char* why_atens_gather(const Target& target, const at::Tensor& source, int64_t dim,
                             const at::Tensor& index) {
  const View out = View::fresh(index.sizes(), source.scalar_type());
  return choose(target, {out, View::of(index), View::of(source), dim}) ? nullptr
                                                                       : runtime::kAtenIsCheaper;
}

}  // namespace gems::ops::gather
