// A LoKr adapter's parameters, and what the operators on one have in common.
//
// The layer is addend + input @ weight.T + scale * kron_linear(input, [a, b]), where the addend and
// the weight may be undefined. Its operands are numbered: 0 is the input, and then the parameters.
#pragma once

#include "dispatch/saved.h"

namespace gems::ops::lokr {

struct Adapter {
  at::TensorList first, second;  // a and b: each is one matrix, or two whose product it is
  double scale;

  dispatch::Tensors parameters() const {
    dispatch::Tensors all = first.vec();
    all.insert(all.end(), second.begin(), second.end());
    return all;
  }
};

}  // namespace gems::ops::lokr
