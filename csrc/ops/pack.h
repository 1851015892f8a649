// Copies a tensor into the layout that a fast kernel wants: gems_kernels/pack.py.
#pragma once

#include "ops/view.h"
#include "runtime/candidate.h"

namespace gems::ops {

// Copies bits. The two have one shape and element size, are not empty, and do not overlap. Only
// along its innermost dimension may `out` be longer, by less than a vector, which gets zeros.
void pack(const runtime::Target& target, const View& out, const View& source);

// Adds its launches to a candidate, or those with which PyTorch would do the same.
void price_pack(const runtime::Target& target, runtime::Candidate& candidate, const View& out,
                const View& source);
void price_atens_copy(const runtime::Target& target, runtime::Candidate& candidate, const View& out,
                      const View& source);

// The dtype that stands for every element of a size.
c10::ScalarType bits_of(int64_t bytes);

}  // namespace gems::ops
