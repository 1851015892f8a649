#include "ops/matmul/product.h"

#include "ops/split_sums.h"
#include "runtime/footprint.h"

namespace gems::ops::matmul {
namespace {

Batch as_batch(runtime::Pointer data, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const auto stride = [&](int64_t back) {
    return back <= std::ssize(sizes) && sizes.end()[-back] > 1 ? strides.end()[-back] : 0;
  };
  const Index across_batches = stride(3) ? (sizes.end()[-3] - 1) * stride(3) : 0;
  return {data, stride(3), stride(2), stride(1), data.span - across_batches};
}

}  // namespace

Index packed_pitch(Index length, Index element_bytes) {
  const Index vector = runtime::kVectorBytes / element_bytes;
  return length < 4 * vector ? length : runtime::round_up(length, vector);
}

runtime::Dims Product::out_dims() const {
  return {result_dim(columns, out.column_stride), result_dim(rows, out.row_stride),
          result_dim(batches, out.batch_stride)};
}

Product Product::transposed() const {
  return {batches,        columns,           rows,       size_k, out.transposed(), b.transposed(),
          a.transposed(), bias.transposed(), alpha,      beta,   conjugate_b,      conjugate_a,
          is_gram,        b_is_packed,       a_is_packed};
}

Product Product::part(const Sides& first, const Sides& counts) const {
  const auto narrow = [&](Batch& x, size_t down, size_t across) {
    if (x.data.address) {
      x.data = x.data.advanced(first[0] * x.batch_stride + first[down] * x.row_stride +
                               first[across] * x.column_stride);
      x.matrix_span =
          1 + (counts[down] - 1) * x.row_stride + (counts[across] - 1) * x.column_stride;
      x.data.span = x.matrix_span + (counts[0] - 1) * x.batch_stride;
    }
  };
  Product product = *this;
  std::tie(product.batches, product.rows, product.columns, product.size_k) = std::tuple_cat(counts);
  narrow(product.out, 1, 2);
  narrow(product.bias, 1, 2);
  narrow(product.a, 1, 3);
  narrow(product.b, 3, 2);
  return product;
}

Traffic::Traffic(const Product& product)
    : written_bytes_(static_cast<double>(product.results()) *
                     c10::elementSize(product.out.data.dtype)) {
  const auto read = [&](const Batch& tensor, Index rows, Index columns) {
    runtime::Footprint footprint(product.element_bytes());
    const double matrix =
        footprint.by(rows, tensor.row_stride).by(columns, tensor.column_stride).bytes();
    const double all = footprint.by(product.batches, tensor.batch_stride).bytes();
    read_bytes_ += all;
    reused_bytes_ += tensor.interleaves_batches() ? all : matrix;
  };
  read(product.a, product.rows, product.size_k);
  if (!product.is_gram) {
    read(product.b, product.size_k, product.columns);
  }
  if (product.bias.data.address) {
    read(product.bias, product.rows, product.columns);
  }
}

void Traffic::complete(const runtime::Target& target, runtime::Work& work) const {
  const double asked = work.l2_bytes * target.multiprocessors;
  work.read_bytes = read_bytes_;
  work.written_bytes = written_bytes_;
  work.missed_bytes =
      runtime::missed_bytes(target, asked, read_bytes_ + written_bytes_, reused_bytes_);
}

Batch as_batch(const at::Tensor& tensor) {
  const runtime::Pointer data = runtime::pointer_to(tensor);
  return data.address ? as_batch(data, tensor.sizes(), tensor.strides()) : Batch{};
}

Batch as_batch(const View& view) { return as_batch(view.data, view.sizes, view.strides); }

runtime::Descriptor as_descriptor(const Batch& batch, Index batches, Index rows, Index columns) {
  if (batch.column_major()) {
    return as_descriptor(batch.transposed(), batches, columns, rows);
  }
  const bool shared = batch.batch_stride == 0;
  return {batch.data,
          {shared ? 1 : batches, rows, columns},
          {shared ? batch.row_stride : batch.batch_stride, batch.row_stride, batch.column_stride}};
}

View as_view(const Batch& batch, Index batches, Index rows, Index columns) {
  return {batch.data,
          {batch.batch_stride ? batches : 1, rows, columns},
          {batch.batch_stride, batch.row_stride, batch.column_stride}};
}

}  // namespace gems::ops::matmul
