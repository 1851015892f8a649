#include "ops/kron/layout.h"

#include <algorithm>

namespace gems::ops::kron {
namespace {

using Axes = c10::SmallVector<Axis, 8>;

constexpr Axis kOneElement = {1, 1, 1, {}, 0};

// The axes longer than 1, from the product's last dimension to its first.
Axes interleave(c10::IntArrayRef product_strides, const Factor& a, const Factor& b,
                const Uses& uses) {
  const int64_t product_rank = std::ssize(product_strides);
  std::array<Index, 2> counts = {1, 1};
  Axes axes;
  for (int64_t d = product_rank - 1; d >= 0; --d) {
    std::array<Index, 2> sizes = {1, 1}, strides = {0, 0};
    for (const int which : {0, 1}) {
      const Factor& factor = which ? b : a;
      const auto rank = static_cast<int64_t>(factor.sizes.size());
      if (const int64_t own = d - product_rank + rank + factor.trailing; 0 <= own && own < rank) {
        sizes[which] = factor.sizes[own];
        strides[which] = factor.strides.empty() ? 0 : factor.strides[own];
      }
    }
    if (d < uses.batch_rank && sizes[0] > 1 && sizes[1] > 1) {
      axes.push_back({kBoth, sizes[0], product_strides[d], strides, 0});
      continue;
    }
    const Index addend_stride = uses.addend_strides.empty() ? 0 : uses.addend_strides[d];
    for (const int which : {1, 0}) {
      if (sizes[which] > 1) {
        const Index step = which ? 1 : sizes[1];  // in the product's indices
        const Index third = uses.gradients ? counts[which] : step * addend_stride;
        axes.push_back({which, sizes[which], step * product_strides[d], {}, third});
        axes.back().factor_strides[which] = strides[which];
        counts[which] *= sizes[which];
      }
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
         outer.factor_strides[0] == inner.size * inner.factor_strides[0] &&
         outer.factor_strides[1] == inner.size * inner.factor_strides[1] &&
         outer.third_stride == inner.size * inner.third_stride;
}

}  // namespace

Layout::Layout(c10::IntArrayRef product_strides, const Factor& a, const Factor& b,
               const Uses& uses) {
  Axes axes = interleave(product_strides, a, b, uses);
  sort_by_memory(axes);
  for (const Axis& axis : axes) {
    append(axis);
  }
  if (axes_.empty()) {
    axes_.push_back(kOneElement);
  }
}

void Layout::append(const Axis& axis) {
  if (!axes_.empty() && continues(axes_.back(), axis)) {
    axes_.back().size *= axis.size;
  } else {
    axes_.push_back(axis);
  }
}

Layout Layout::with_addend_in_place() const {
  Layout merged;
  for (Axis axis : axes_) {
    axis.third_stride = axis.product_stride;
    merged.append(axis);
  }
  return merged;
}

void Layout::add_to(runtime::Key& key) const {
  for (const Axis& axis : axes_) {
    key.add(axis.factor, axis.size, axis.product_stride, axis.factor_strides[0],
            axis.factor_strides[1], axis.third_stride);
  }
}

void Layout::shorten(Index steps) {
  if (steps > 1) {
    axes_.back().size = steps;
  } else if (axes_.size() > 1) {
    axes_.pop_back();
  } else {
    axes_.back() = kOneElement;
  }
}

Index Layout::count(int factor) const {
  Index count = 1;
  for (const Axis& axis : axes_) {
    count *= axis.factor == factor ? axis.size : 1;
  }
  return count;
}

int Layout::rank(int factor) const {
  return static_cast<int>(std::ranges::count(axes_, factor, &Axis::factor));
}

bool Layout::fits_kernels() const {
  return rank(0) <= kMaxRank && rank(1) <= kMaxRank && axes_.size() <= 2 * kMaxRank;
}

runtime::Dims Layout::dims(int factor) const {
  runtime::Dims dims;
  size_t rank = 0;
  for (const Axis& axis : axes_) {
    if (axis.factor == factor) {
      dims[rank++] = {axis.size,
                      {axis.product_stride, axis.factor_strides[factor], axis.third_stride}};
    }
  }
  return dims;
}

at::Tensor separate_factors(const at::Tensor& product, const Factor& a, const Factor& b) {
  const Axes axes = interleave(product.strides(), a, b, {});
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
