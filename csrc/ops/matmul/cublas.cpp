// cuBLAS has many kernels, and picks them by dtype, alignment and shape. Each such class has its
// own rates, for the Work that a typical tiling would do.
#include "ops/matmul/cublas.h"

#include <bit>

#include "ops/aten_work.h"
#include "ops/matmul/arithmetic.h"
#include "ops/matmul/tiling.h"
#include "ops/pack.h"

namespace gems::ops::matmul {
namespace {

using runtime::Candidate;
using runtime::Target;

// Whether BLAS can describe it, by a unit stride and a leading dimension.
bool suits_blas(const Batch& tensor, Index rows, Index columns) {
  const auto by_rows = [](const Batch& x, Index height, Index width) {
    return (width == 1 || x.column_stride == 1) && (height == 1 || x.row_stride >= width);
  };
  return by_rows(tensor, rows, columns) || by_rows(tensor.transposed(), columns, rows);
}

void price_copies(const Target& target, Candidate& candidate, Product& product, Rival rival) {
  const auto copy = [&](const Batch& tensor, Index rows, Index columns) {
    View source = as_view(tensor, product.batches, rows, columns);
    source.sizes[0] = product.batches;
    const View dense = View::fresh(source.sizes, product.dtype());
    price_atens_copy(target, candidate, dense, source);
    return as_batch(dense);
  };
  const auto make_suitable = [&](Batch& tensor, Index rows, Index columns) {
    if (tensor.data.address && !suits_blas(tensor, rows, columns)) {
      tensor = copy(tensor, rows, columns);
    }
  };
  if (product.bias.data.address && rival != Rival::kLinear) {  // cuBLASLt adds that one itself
    const bool in_place = product.bias.data.address == product.out.data.address;
    product.bias = in_place ? product.bias : copy(product.bias, product.rows, product.columns);
  }
  make_suitable(product.a, product.rows, product.size_k);
  make_suitable(product.b, product.size_k, product.columns);
  make_suitable(product.out, product.rows, product.columns);
}

const char* alignment(const Product& product) {
  Index bits = 0;
  for (const Batch& tensor : {product.a, product.b, product.out}) {
    const Index pitch = std::max(tensor.row_stride, tensor.column_stride);
    bits |= tensor.data.address | (pitch | tensor.batch_stride) * product.element_bytes();
  }
  return bits % runtime::kVectorBytes == 0           ? "_aligned"
         : bits % (2 * product.element_bytes()) == 0 ? "_even"
                                                     : "_odd";
}

Index side_for(Index size, Index least, Index most) {
  return std::clamp<Index>(std::bit_ceil<uint64_t>(size), least, most);
}

std::pair<std::string, Tiling> with_a_vector(const Product& product, Rival rival) {
  const bool down = product.a.column_major() || product.size_k == 1;
  const char* shape = product.rows == 1 ? "_dot" : down ? "_columns" : "_rows";
  const char* call = rival == Rival::kMv ? "_mv" : product.batches == 1 ? "_single" : "_batched";
  return {kind_of(product.dtype()) + shape + call,
          {down ? side_for(product.rows, 4, 64) : 8,
           1,
           down ? 16 : 128,
           {1, down},
           {1, true},
           {1, true},
           Tiling::kFma}};
}

std::pair<std::string, Tiling> of_matrices(const Target& target, const Product& product) {
  constexpr Index kShortSide = 16, kFewRows = 4, kLongK = 1024, kSplitK = 256;
  const bool in_tf32 = arithmetic_for(product.dtype()) == Arithmetic::kTf32;
  const char* shape = product.size_k <= kShortSide                            ? "_shallow"
                      : std::min(product.rows, product.columns) <= kShortSide ? "_thin"
                                                                              : "_full";
  const auto with_sides_up_to = [&](Index most) {
    return Tiling{.m = side_for(product.rows, 32, most),
                  .n = side_for(product.columns, 32, most),
                  .k = 64 / product.element_bytes(),
                  .math = in_tf32                        ? Tiling::kTf32
                          : product.element_bytes() == 2 ? Tiling::kTensorCores
                                                         : Tiling::kFma};
  };
  const Tiling large = with_sides_up_to(128);
  // With a long K, a single product keeps its large tiles, and fills the GPU by splitting.
  const Index splits = product.batches == 1 ? std::max<Index>(product.size_k / kSplitK, 1) : 1;
  return {(in_tf32 ? "tf32" : kind_of(product.dtype())) + alignment(product) +
              (product.batches == 1 ? "_single" : "_batched") + shape +
              (product.rows <= kFewRows ? "_few" : "") +
              (product.size_k < kLongK ? "_short" : "_long"),
          large.tiles(product) * splits >= target.multiprocessors ? large : with_sides_up_to(64)};
}

}  // namespace

void price_cublas(const Target& target, Candidate& candidate, Product product, Rival rival) {
  constexpr Index kOccupancy = 4, kMinSteps = 4;
  product.is_gram = false;
  price_copies(target, candidate, product, rival);
  product.size_k = std::max<Index>(product.size_k, 1);
  product = product.rows == 1 ? product.transposed() : product;
  const auto [name, tiling] =
      product.columns == 1 ? with_a_vector(product, rival) : of_matrices(target, product);
  const Index tiles = tiling.tiles(product), steps = tiling.steps(product);
  // It splits K only for a single product.
  const runtime::Split split =
      product.batches == 1 ? runtime::split_loop(target, steps, tiles, kOccupancy, kMinSteps)
                           : runtime::Split{steps, 1};
  runtime::Work work = runtime::scheduled(target, tiling.totals(product), tiles * split.count,
                                          split.chunk, kOccupancy);
  Traffic(product).complete(target, work);
  // A class's own rates err low, which would favour it over gems' kernels in a step.
  candidate.launch("cublas_" + name +
                       (target.is_a_step          ? "_step"
                        : rival == Rival::kLinear ? "_linear"
                                                  : ""),
                   work);
}

double bytes_that_aten_copies(const Product& product) {
  const Index lines = !suits_blas(product.a, product.rows, product.size_k) * product.rows +
                      !suits_blas(product.b, product.size_k, product.columns) * product.columns;
  return 1.0 * product.batches * lines * product.size_k * product.element_bytes();
}

}  // namespace gems::ops::matmul
