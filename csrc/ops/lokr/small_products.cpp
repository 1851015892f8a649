#include "ops/lokr/small_products.h"

#include "kernels/small_products.h"

namespace gems::ops::lokr {

using runtime::ceil_div;
using runtime::Index;

void SmallProducts::multiply(const View& out, const View& left, const View& right, double scale) {
  jobs_.push_back({out.data,
                   left.data,
                   right.data,
                   {out.sizes[0], {out.strides[0], left.strides[0], 0}},
                   {out.sizes[1], {out.strides[1], 0, right.strides[1]}},
                   {left.sizes[1], {0, left.strides[1], right.strides[0]}},
                   1,
                   scale});
}

void SmallProducts::spread(const View& out, const View& source, double scale) {
  jobs_.push_back({out.data,
                   source.data,
                   {},
                   {source.sizes[0], {out.strides[0], source.strides[0], 0}},
                   {source.sizes[1], {out.strides[1], source.strides[1], 0}},
                   {1, {}},
                   out.sizes[0] / source.sizes[0],
                   scale});
}

void SmallProducts::collect(const View& out, const View& source, double scale) {
  View block = source;
  block.sizes = out.sizes;
  spread(out, block, scale);
  const Index next = out.sizes[0] * source.strides[0] + out.sizes[1] * source.strides[1];
  jobs_.back().terms = {source.sizes[0] / out.sizes[0], {0, next, 0}};
}

void SmallProducts::price(const runtime::Target& target, runtime::Candidate& candidate, Index rows,
                          Index columns, Index terms) {
  const auto& variant = kernels::SmallProducts::variants[0];  // the others differ only in dtypes
  const Index tiles =
      ceil_div(rows, variant.config.block) * ceil_div(columns, variant.config.block);
  candidate.launch("gems_small_products",
                   runtime::scheduled(target, {.written_bytes = 2.0 * rows * columns}, tiles,
                                      ceil_div(terms, variant.config.block_k),
                                      runtime::occupancy(target, variant)));
}

void SmallProducts::launch(const runtime::Target& target) const {
  for (c10::ArrayRef<Job> left = jobs_; !left.empty();) {
    runtime::Plan<kernels::SmallProducts> plan;
    auto& args = plan.args;
    const std::array slots{std::tie(args.out0, args.left0, args.right0, args.dims0, args.scale0),
                           std::tie(args.out1, args.left1, args.right1, args.dims1, args.scale1),
                           std::tie(args.out2, args.left2, args.right2, args.dims2, args.scale2)};
    const auto taken = left.slice(0, std::min(left.size(), slots.size()));
    for (size_t i = 0; i < taken.size(); ++i) {
      const Job& job = taken[i];
      auto slot = slots[i];
      slot = std::tuple(job.out, job.left, job.right,
                        runtime::Dims{job.rows, job.columns, job.terms, {job.copies, {}}},
                        runtime::Scalar{job.scale});
    }
    plan.take_first(target);
    const Index side = plan.variant->config.block;
    for (const Job& job : taken) {
      const Index tiles = ceil_div(job.copies * job.rows.size, side) *
                          ceil_div(job.copies * job.columns.size, side);
      plan.grid = {std::max(plan.grid[0], tiles), std::ssize(taken)};
    }
    runtime::launch(target, plan);
    left = left.slice(taken.size());
  }
}

}  // namespace gems::ops::lokr
