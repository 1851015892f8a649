// The ways to apply an adapter as one or two calls of kron_linear, and the choice among them.
//
// Where b is up @ down, a token X becomes a X down^T up^T. Kept apart, the two leave a narrow
// temporary, and `a` goes with either of them. The other is then a tall product alone. If that
// one's rows are not aligned, it takes `fold` rows at a time, with as many copies of its matrix
// down a diagonal.
#pragma once

#include "ops/kron_linear/problem.h"
#include "ops/lokr/adapter.h"
#include "runtime/target.h"

namespace gems::ops::lokr {

using kron_linear::Sides;
using runtime::Index;

struct Way {
  enum class Form { kWhole, kWithDown, kWithUp };
  // The factors of one call, by number: 0 is a, and then b, or else up and down.
  using Stage = c10::SmallVector<size_t, 2>;

  Form form = Form::kWhole;
  Index fold = 1;

  c10::SmallVector<Stage, 2> stages() const;
  c10::SmallVector<Sides, 3> factors(const Adapter& adapter) const;
  std::string label() const;
};

// What a forward pass adds to the product.
enum class Addend { kNothing, kShared, kForEachToken };

Way choose_forward(const runtime::Target& target, const at::Tensor& input, const Adapter& adapter,
                   Addend addend);
Way choose_backward(const runtime::Target& target, const at::Tensor& input, const Adapter& adapter,
                    bool wants_input);

}  // namespace gems::ops::lokr
