#include "ops/kron/pieces.h"

#include <bit>
#include <numeric>

namespace gems::ops::kron {
namespace {

using runtime::ceil_div;
using runtime::kIndex32Limit;
using runtime::Pointer;

template <class Stride>
Index span_of(c10::ArrayRef<Axis> axes, Stride stride) {
  Index span = 1;
  for (const Axis& axis : axes) {
    span += (axis.size - 1) * std::invoke(stride, axis);
  }
  return span;
}

template <class Stride>
Pointer part(Pointer whole, Index offset, const Layout& layout, Stride stride) {
  return whole.address
             ? Pointer{whole.advanced(offset).address, span_of(layout.axes(), stride), whole.dtype}
             : whole;
}

// Of nearly equal length, and on cache lines where a piece has enough steps for that.
Index steps_per_piece(const Axis& axis, Index inner_span) {
  const Index room = std::max<Index>(kIndex32Limit - 1 - inner_span, 0) / axis.product_stride + 1;
  const Index aligned = steps_to_align(runtime::kLineBytes, axis.product_stride, 1);  // any dtype
  const Index unit = std::min<Index>(std::bit_floor<uint64_t>(room), aligned);
  const Index pieces = ceil_div(axis.size, room / unit * unit);
  return runtime::round_up(ceil_div(axis.size, pieces), unit);
}

Index inner_span(const Layout& layout) {
  return span_of(layout.axes().slice(0, layout.axes().size() - 1), &Axis::product_stride);
}

void add_pieces(const Piece& whole, c10::SmallVectorImpl<Piece>& pieces) {
  if (is_one_piece(whole.layout)) {
    return pieces.push_back(whole);
  }
  const Axis axis = whole.layout.axes().back();
  const Index steps = steps_per_piece(axis, inner_span(whole.layout));
  for (Index first = 0; first < axis.size; first += steps) {
    Piece piece = whole;
    piece.layout.shorten(std::min(steps, axis.size - first));
    piece.product_offset += first * axis.product_stride;
    piece.factor_offsets[0] += first * axis.factor_strides[0];
    piece.factor_offsets[1] += first * axis.factor_strides[1];
    piece.third_offsets[axis.factor] += first * axis.third_stride;
    piece.firsts[axis.factor] += first * (whole.layout.count(axis.factor) / axis.size);
    add_pieces(piece, pieces);
  }
}

}  // namespace

Pointer Piece::in_product(Pointer whole) const {
  return part(whole, product_offset, layout, &Axis::product_stride);
}

Pointer Piece::in_factor(int factor, Pointer whole) const {
  return part(whole, factor_offsets[factor], layout,
              [&](const Axis& axis) { return axis.factor_strides[factor]; });
}

Pointer Piece::in_gradient(int factor, Pointer whole) const {
  return part(whole, third_offsets[factor], layout,
              [&](const Axis& axis) { return axis.factor == factor ? axis.third_stride : 0; });
}

Pointer Piece::in_addend(Pointer whole) const {
  return part(whole, std::reduce(third_offsets.begin(), third_offsets.end()), layout,
              &Axis::third_stride);
}

bool is_one_piece(const Layout& layout) {
  return span_of(layout.axes(), &Axis::product_stride) < kIndex32Limit ||
         layout.axes().back().product_stride < inner_span(layout);
}

c10::SmallVector<Piece, 1> cut(const Layout& layout) {
  c10::SmallVector<Piece, 1> pieces;
  add_pieces({layout}, pieces);
  return pieces;
}

}  // namespace gems::ops::kron
