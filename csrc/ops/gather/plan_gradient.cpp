#include "ops/gather/plan_gradient.h"

#include "ops/aten_work.h"
#include "ops/gather/routes.h"

namespace gems::ops::gather {
namespace {

using runtime::Target;

// It zeroes the result, and adds to it atomically in the result's own dtype.
void offer_atens(Routes& routes, const Gradient& gradient) {
  constexpr Index kPerProgram = 1024;
  const Target& target = routes.target();
  const runtime::Pointer out = gradient.out.data;
  const Layout layout = gradient.layout();
  const runtime::Work adding = additions(target, layout, kPerProgram, runtime::kWarpSize);
  routes.offer_aten(
      routes.candidate()
          .launch("aten_fill",
                  aten_elementwise(target, {.written_bytes = out.bytes()}, out.span, 0))
          .launch(
              "aten_scatter_" + kind_of(out.dtype) + (layout.picks_rows() ? "_rows" : "_elements"),
              aten_elementwise(target, adding, layout.count(), layout.axes.size())));
}

std::optional<Route> choose(const Target& target, const Gradient& gradient) {
  runtime::Key key(gradient.dim);
  add_views(key, gradient.out, gradient.grad, gradient.index);
  return runtime::choose<Route>(target, key, [&](Routes& routes) {
    routes.allow_scratch(gradient.out.data.bytes() / 10);
    offer_atomics(routes, gradient);
    offer_lines(routes, gradient);
    offer_rows(routes, gradient);
    if (routes.wants_aten()) {
      offer_atens(routes, gradient);
    }
  });
}

}  // namespace

void scatter_sums(const Target& target, const at::Tensor& out, const at::Tensor& grad, int64_t dim,
                  const at::Tensor& index) {
  if (out.numel() == 0) {
    return check_indices(target, index, 0);
  }
  const Gradient gradient{View::of(out), View::of(grad), View::of(index), dim};
  runtime::within_memory(target, [&](const Target& own) {
    const Route route = choose(own, gradient).value();
    route.run(own, gradient, route);
  });
}

const char* why_atens_scatter(const Target& target, c10::IntArrayRef sizes, const at::Tensor& grad,
                              int64_t dim, const at::Tensor& index) {
  const View out = View::fresh(sizes, grad.scalar_type());
  const bool is_ours =
      out.data.span == 0 || choose(target, {out, View::of(grad), View::of(index), dim});
  return is_ours ? nullptr : runtime::kAtenIsCheaper;
}

}  // namespace gems::ops::gather
