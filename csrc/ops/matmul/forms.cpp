#include "ops/matmul/forms.h"

namespace gems::ops::matmul {
namespace {

using runtime::kVectorBytes;

// Where every batch shares b and the other matrices lie end to end, those make one tall matrix.
std::optional<Product> stacked(Product product) {
  std::array<Batch*, 3> tensors = {&product.out, &product.a, &product.bias};
  const auto continues = [&](const Batch* tensor) {
    return product.rows == 1 || tensor->batch_stride == product.rows * tensor->row_stride;
  };
  if (product.b.batch_stride != 0 || !std::ranges::all_of(tensors, continues)) {
    return std::nullopt;
  }
  for (Batch* tensor : tensors) {
    const Index row_stride = product.rows == 1 ? tensor->batch_stride : tensor->row_stride;
    *tensor = {tensor->data, 0, row_stride, tensor->column_stride, tensor->data.span};
  }
  product.rows *= std::exchange(product.batches, 1);
  return product;
}

}  // namespace

Operand::Packings Operand::packings() const {
  const Index rows = view_.sizes[1], columns = view_.sizes[2];
  Packings found;
  if (rows * columns <= 1) {
    return found;
  }
  const auto bytes = static_cast<Index>(c10::elementSize(batch_.data.dtype));
  const Packing own =
      columns == 1 || batch_.column_major() ? Packing::kByColumns : Packing::kByRows;
  const Batch by_rows = own == Packing::kByRows ? batch_ : batch_.transposed();
  const bool is_vector = rows == 1 || columns == 1;
  const bool is_stored = by_rows.column_stride == 1 && (by_rows.row_stride != 0 || is_vector);
  const bool is_aligned =
      (batch_.data.address | (by_rows.row_stride | batch_.batch_stride) * bytes) % kVectorBytes ==
      0;
  // The fp32 kernels are much slower on an `a` that does not run along K.
  const bool is_crosswise =
      batch_.data.dtype == at::kFloat && along_k_ == Packing::kByRows && own != along_k_;
  if (!is_stored || !is_aligned) {
    found.push_back(own);
  }
  if (!is_vector && own != along_k_ && (!found.empty() || is_crosswise)) {
    found.push_back(along_k_);
  }
  return found;
}

View Operand::packed(Packing packing) const {
  const size_t inner = packing == Packing::kByRows ? 2 : 1, outer = 3 - inner;
  const Index pitch = packed_pitch(view_.sizes[inner], c10::elementSize(batch_.data.dtype));
  View copy = View::fresh({view_.sizes[0], view_.sizes[outer], pitch}, batch_.data.dtype);
  std::swap(copy.sizes[inner], copy.sizes[2]);
  std::swap(copy.strides[inner], copy.strides[2]);
  return copy;
}

Product arranged(const Product& given) {
  Product product = given;
  // Only tiles gain from a tall matrix, and a Gram matrix must stay square.
  if (given.element_bytes() <= static_cast<Index>(sizeof(float)) &&
      !(given.is_gram && given.batches > 1)) {
    const std::optional<Product> tall = stacked(given);
    product = tall ? *tall : stacked(given.transposed()).value_or(given);
  }
  const bool flip = product.columns > 1 && (product.rows == 1 || product.out.column_major());
  return flip ? product.transposed() : product;
}

Product as_vectors(const Product& given) {
  Product product = given.rows < given.columns ? given.transposed() : given;
  for (Batch* tensor : {&product.out, &product.b, &product.bias}) {
    tensor->batch_stride = std::exchange(tensor->column_stride, 0);
  }
  product.batches = std::exchange(product.columns, 1);
  return product;
}

}  // namespace gems::ops::matmul
