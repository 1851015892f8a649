// How kron_tiled and kron_flat fetch their factors into L2, before they wait for the stream.
#pragma once

#include <tuple>

#include "runtime/arguments.h"

namespace gems::ops::kron {

constexpr runtime::Index kPrefetchedBytes = 128 * runtime::kLineBytes;  // by one program

// Whole factors, where they are small beside the L2 cache and the result.
void prefetch_small_factors(auto& args) {
  constexpr runtime::Index kMostBytes = 8 << 20;
  for (const auto& [factor, span] :
       {std::tie(args.x, args.x_span), std::tie(args.y, args.y_span)}) {
    const auto bytes = static_cast<runtime::Index>(factor.bytes());
    if (bytes <= kMostBytes && factor.span <= args.out.span) {
      span = factor.span;
      args.prefetchers = std::max(args.prefetchers, runtime::ceil_div(bytes, kPrefetchedBytes));
    }
  }
}

}  // namespace gems::ops::kron
