// A tensor as a plan sees it. It need not exist yet, so a plan can be priced before it allocates.
#pragma once

#include <ATen/TensorGeometry.h>
#include <ATen/core/Tensor.h>

#include "runtime/key.h"
#include "runtime/launch.h"

namespace gems::ops {

// Stands for a new allocation, and is as aligned.
inline runtime::Pointer unallocated(runtime::Index span, c10::ScalarType dtype) {
  return {runtime::kLineBytes, span, dtype};
}

struct View {
  runtime::Pointer data;
  c10::DimVector sizes, strides;

  static View of(const at::Tensor& tensor) {
    return {runtime::pointer_to(tensor), c10::DimVector(tensor.sizes()),
            c10::DimVector(tensor.strides())};
  }

  // A contiguous one that is still to be allocated.
  static View fresh(c10::IntArrayRef sizes, c10::ScalarType dtype) {
    View view{unallocated(1, dtype), c10::DimVector(sizes), c10::DimVector(sizes.size())};
    for (size_t d = sizes.size(); d-- > 0; view.data.span *= sizes[d]) {
      view.strides[d] = view.data.span;
    }
    return view;
  }

  // From index `begin` up to `end` of one dimension.
  View narrowed(int64_t dim, runtime::Index begin, runtime::Index end) const {
    View part{data.advanced(begin * strides[dim]), c10::DimVector(sizes.begin(), sizes.end()),
              c10::DimVector(strides.begin(), strides.end())};
    part.data.span -= (sizes[dim] - end) * strides[dim];
    part.sizes[dim] = end - begin;
    return part;
  }

  int64_t dim() const { return std::ssize(sizes); }
  bool is_contiguous() const { return at::geometry_is_contiguous(sizes, strides); }
};

template <std::same_as<View>... Views>
void add_views(runtime::Key& key, const Views&... views) {
  (key.add(views.data, views.sizes, views.strides), ...);
}

}  // namespace gems::ops
