#include "ops/kron/layout.h"

#include <algorithm>

namespace gems::ops::kron {
namespace {

using Axes = c10::SmallVector<Axis, 8>;

// The axes longer than 1, from the product's last dimension to its first.
Axes interleave(const at::Tensor& product, const Factor& a, const Factor& b) {
  const std::array<const Factor*, 2> factors = {&a, &b};
  const c10::IntArrayRef product_strides = product.strides();
  std::array<Index, 2> counts = {1, 1};
  Axes axes;
  for (int64_t back = 1; back <= product.dim(); ++back) {
    Index stride = product_strides[product.dim() - back];
    for (const int which : {1, 0}) {
      const Factor& factor = *factors[which];
      const auto rank = static_cast<int64_t>(factor.sizes.size());
      const int64_t d = rank + factor.trailing - back;
      if (d < 0 || d >= rank || factor.sizes[d] == 1) {
        continue;
      }
      const Index size = factor.sizes[d];
      const Index own_stride = factor.strides.empty() ? 0 : factor.strides[d];
      axes.push_back({which, size, stride, own_stride, counts[which]});
      stride *= size;
      counts[which] *= size;
    }
  }
  return axes;
}

// Stable, and without std::stable_sort's allocation. An expanded axis has no place in memory, and
// goes last.
void sort_by_memory(Axes& axes) {
  const auto inner = [](const Axis& x, const Axis& y) {
    return x.product_stride != 0 && (y.product_stride == 0 || x.product_stride < y.product_stride);
  };
  for (auto next = axes.begin(); next != axes.end(); ++next) {
    std::rotate(std::upper_bound(axes.begin(), next, *next, inner), next, next + 1);
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  return inner.factor == outer.factor &&
         outer.product_stride == inner.size * inner.product_stride &&
         outer.factor_stride == inner.size * inner.factor_stride &&
         outer.gradient_stride == inner.size * inner.gradient_stride;
}

}  // namespace

Layout::Layout(const at::Tensor& product, const Factor& a, const Factor& b, bool for_gradients) {
  Axes axes = interleave(product, a, b);
  sort_by_memory(axes);
  for (Axis& axis : axes) {
    axis.gradient_stride = for_gradients ? axis.gradient_stride : 0;
    if (!axes_.empty() && continues(axes_.back(), axis)) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) {
    axes_.push_back({1, 1, 1, 0, 0});
  }
}

Index Layout::count(int factor) const {
  Index count = 1;
  for (const Axis& axis : axes_) {
    count *= axis.factor == factor ? axis.size : 1;
  }
  return count;
}

bool Layout::fits_kernels() const {
  const auto b_rank =
      std::count_if(axes_.begin(), axes_.end(), [](const Axis& axis) { return axis.factor == 1; });
  return b_rank <= kMaxRank && static_cast<int64_t>(axes_.size()) - b_rank <= kMaxRank;
}

runtime::Dims Layout::dims(int factor) const {
  runtime::Dims dims;
  size_t rank = 0;
  for (const Axis& axis : axes_) {
    if (axis.factor == factor) {
      dims[rank++] = {axis.size, {axis.product_stride, axis.factor_stride, axis.gradient_stride}};
    }
  }
  return dims;
}

at::Tensor separate_factors(const at::Tensor& product, const Factor& a, const Factor& b) {
  const Axes axes = interleave(product, a, b);
  c10::DimVector sizes, strides;
  for (const int factor : {0, 1}) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (axis->factor == factor) {
        sizes.push_back(axis->size);
        strides.push_back(axis->product_stride);
      }
    }
  }
  return product.as_strided(sizes, strides);
}

}  // namespace gems::ops::kron
