#include "ops/matmul/product.h"

#include "ops/split_sums.h"
#include "runtime/launch.h"

namespace gems::ops::matmul {

runtime::Dims Product::out_dims() const {
  return {result_dim(columns, out.column_stride), result_dim(rows, out.row_stride),
          result_dim(batches, out.batch_stride)};
}

double Product::bytes_per_term() const {
  const auto matrices = [&](const Batch& operand) { return operand.batch_stride ? batches : 1; };
  return static_cast<double>(matrices(a) * rows + matrices(b) * columns) * element_bytes();
}

Product Product::transposed() const {
  return {batches,        columns,           rows,  size_k, out.transposed(), b.transposed(),
          a.transposed(), bias.transposed(), alpha, beta,   conjugate_b,      conjugate_a};
}

Batch as_batch(const at::Tensor& tensor) {
  const runtime::Pointer data = runtime::pointer_to(tensor);
  if (data.address == 0) {
    return {};
  }
  const auto stride = [&](int64_t back) {
    return back <= tensor.dim() && tensor.size(-back) > 1 ? tensor.stride(-back) : 0;
  };
  const Index across_batches = stride(3) ? (tensor.size(-3) - 1) * stride(3) : 0;
  return {data, stride(3), stride(2), stride(1), data.span - across_batches};
}

}  // namespace gems::ops::matmul
