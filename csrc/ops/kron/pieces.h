// A product too large for 32-bit offsets, cut into pieces that the fast variants take. Each piece
// is the product of a range of a's elements and a range of b's, in the order of Layout::dims.
#pragma once

#include "ops/kron/layout.h"

namespace gems::ops::kron {

struct Piece {
  Layout layout;
  Index product_offset = 0;
  std::array<Index, 2> factor_offsets{};
  std::array<Index, kBoth + 1> third_offsets{};  // along each owner's axes
  std::array<Index, kBoth + 1> firsts{};         // where each owner's range starts

  // Its part of each tensor, given the whole. Null stays null.
  runtime::Pointer in_product(runtime::Pointer whole) const;
  runtime::Pointer in_factor(int factor, runtime::Pointer whole) const;
  runtime::Pointer in_gradient(int factor, runtime::Pointer whole) const;
  runtime::Pointer in_addend(runtime::Pointer whole) const;
};

// Whether the product is small enough, or cannot be cut because its elements overlap.
bool is_one_piece(const Layout& layout);

// No piece has a longer range than the first.
c10::SmallVector<Piece, 1> cut(const Layout& layout);

}  // namespace gems::ops::kron
