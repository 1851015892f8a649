#include "ops/kron/slabs.h"

#include "dispatch/operator.h"
#include "ops/kron/multiply.h"

namespace gems::ops::kron {
namespace {

using at::Tensor;

constexpr int64_t kSlabElements = 1 << 21;  // so that a slab stays in L2 for its three passes

// All four have one rank.
struct Slab {
  Tensor out, self, a, b;

  // Of a's first dimension that has more than one element, or else of b's.
  std::array<Slab, 2> halves() const {
    const bool cuts_a = a.numel() > 1;
    const Tensor& factor = cuts_a ? a : b;
    int64_t d = 0;
    while (factor.size(d) == 1) {
      ++d;
    }
    const int64_t size = factor.size(d), step = out.size(d) / size;
    const auto part = [&](int64_t begin, int64_t end) {
      const Tensor cut = factor.slice(d, begin, end);
      return Slab{out.slice(d, begin * step, end * step), self.slice(d, begin * step, end * step),
                  cuts_a ? cut : a, cuts_a ? b : cut};
    };
    return {part(0, size / 2), part(size / 2, size)};
  }
};

void for_each_slab(const Slab& whole, c10::function_ref<void(const Slab&)> visit) {
  if (whole.out.numel() <= kSlabElements) {
    return visit(whole);
  }
  for (const Slab& half : whole.halves()) {
    for_each_slab(half, visit);
  }
}

}  // namespace

void multiply_add_in_slabs(const runtime::Target& target, const Tensor& out, const Tensor& self,
                           const Tensor& a, const Tensor& b, const at::Scalar& beta,
                           const at::Scalar& alpha, at::ScalarType dtype) {
  const dispatch::Within within;
  const auto operand = [&](Tensor factor) {
    while (factor.dim() < out.dim()) {
      factor = factor.unsqueeze(0);
    }
    return factor.to(dtype);
  };
  const Tensor scratch =
      dispatch::allocate({std::min(out.numel(), kSlabElements)}, dtype, target.device);
  for_each_slab({out, self.expand(out.sizes()), operand(a), operand(b)}, [&](const Slab& slab) {
    const Tensor sums = scratch.slice(0, 0, slab.out.numel()).view(slab.out.sizes());
    multiply_add(target, sums, sums.copy_(slab.self), slab.a, slab.b, beta, alpha);
    slab.out.copy_(sums);
  });
}

}  // namespace gems::ops::kron
