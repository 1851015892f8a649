#include "runtime/footprint.h"

namespace gems::runtime {

Footprint& Footprint::by(const Dims& dims, size_t tensor, double count) {
  for (size_t d = 0; d < dims.size() && dims[d].size > 0 && count > 1; ++d) {
    by(std::min<double>(count, dims[d].size), dims[d].strides[tensor]);
    count /= dims[d].size;
  }
  return *this;
}

Footprint& Footprint::by(double size, Index stride) {
  if (size > 1 && stride > 0) {
    const Extent extent{size, static_cast<double>(stride) * element_bytes_};
    extents_.insert(
        std::ranges::upper_bound(extents_, extent.stride_bytes, {}, &Extent::stride_bytes), extent);
  }
  return *this;
}

double Footprint::blocks(double block_bytes) const {
  double run_bytes = element_bytes_, runs = 1;
  for (const auto& [size, stride_bytes] : extents_) {
    if (stride_bytes < run_bytes + block_bytes) {  // no whole block lies in the gap
      run_bytes += (size - 1) * stride_bytes;
    } else {
      runs *= size;
    }
  }
  return runs * std::max(run_bytes / block_bytes, 1.0);
}

}  // namespace gems::runtime
