// gems::kron: checks, gradient and registration.
#include "ops/kron/kron.h"

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/kron.h>
#include <ATen/ops/kron_compositeimplicitautograd_dispatch.h>
#include <c10/util/safe_numerics.h>

#include "dispatch/bilinear.h"
#include "dispatch/override.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/kron/gradients.h"
#include "ops/kron/multiply.h"

namespace gems::ops::kron {
namespace {

struct Kron {
  static constexpr const char* name = "gems::kron";
  static constexpr const char* node_name = "GemsKronBackward";
  static constexpr bool casts_to_out = true;

  static dispatch::Result check(const at::Tensor& self, const at::Tensor& other) {
    return promoted_result(name, product_sizes(name, self.sym_sizes(), other.sym_sizes()), self,
                           other);
  }

  static void run(const runtime::Target& target, const at::Tensor& out, const at::Tensor& self,
                  const at::Tensor& other) {
    multiply(target, out, self, other);
  }

  static at::Tensor on_aten(const at::Tensor& self, const at::Tensor& other) {
    return multiply_on_aten(self, other,
                            c10::promoteTypes(self.scalar_type(), other.scalar_type()));
  }

  // ATen's kron is a mul of the factors with their dimensions interleaved. This saves the same
  // tensors, since a checkpoint may be recomputed on the other route.
  static at::Tensor routed(const at::Tensor& self, const at::Tensor& other) {
    if (!dispatch::needs_grad(self) && !dispatch::needs_grad(other)) {
      return gems::kron(self, other);
    }
    const int64_t rank = std::max(self.dim(), other.dim());
    const auto spread = [rank](const at::Tensor& factor, int64_t place) {
      std::vector<int64_t> sizes(2 * rank, 1);
      for (int64_t back = 1; back <= factor.dim(); ++back) {
        sizes[2 * (rank - back) + place] = factor.size(-back);
      }
      return at::_unsafe_view(factor, sizes);
    };
    return at::_unsafe_view_symint(gems::kron(spread(self, 0), spread(other, 1)),
                                   product_sizes(name, self.sym_sizes(), other.sym_sizes()));
  }

  static const char* why_aten(const runtime::Target& target, const at::Tensor& self,
                              const at::Tensor& other) {
    const c10::SymDimVector sizes = product_sizes(name, self.sym_sizes(), other.sym_sizes());
    return kron::why_aten(target, C10_AS_INTARRAYREF_SLOW(sizes), self, other);
  }

  static dispatch::Tensors backward(const at::Tensor& grad, const at::Tensor& self,
                                    const at::Tensor& other, c10::SymIntArrayRef self_sizes,
                                    c10::SymIntArrayRef other_sizes) {
    return gradients(grad, self, other, self_sizes, other_sizes);
  }
};

// Symbolic sizes are checked when they have values.
bool overflows(const c10::SymInt& a, const c10::SymInt& b) {
  const auto x = a.maybe_as_int(), y = b.maybe_as_int();
  int64_t product;
  return x && y && c10::mul_overflows(*x, *y, &product);
}

}  // namespace

c10::SymDimVector product_sizes(const char* op, c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  const auto [shorter, longer] = a.size() < b.size() ? std::pair(a, b) : std::pair(b, a);
  c10::SymDimVector sizes(longer.begin(), longer.end());
  auto size = sizes.end() - shorter.size();
  for (const c10::SymInt& factor : shorter) {
    TORCH_CHECK(!overflows(*size, factor), op, ": the product of shapes ", dispatch::shape_of(a),
                " and ", dispatch::shape_of(b), " has a size too large for int64");
    *size++ *= factor;
  }
  return sizes;
}

bool broadcast_batch(c10::SymDimVector& sizes, int64_t own, const at::Tensor& matrices) {
  for (int64_t back = 1; back <= matrices.dim() - 2; ++back) {
    if (own + back > std::ssize(sizes)) {
      sizes.insert(sizes.begin(), 1);
    }
    c10::SymInt& size = sizes.end()[-own - back];
    const c10::SymInt other = matrices.sym_size(-2 - back);
    if (dispatch::is_single(size)) {
      size = other;
    } else if (!dispatch::is_single(other) && !size.sym_eq(other).expect_true(__FILE__, __LINE__)) {
      return false;
    }
  }
  return true;
}

at::ScalarType promoted(const char* op, std::initializer_list<at::ScalarType> dtypes) {
  at::ScalarType result = at::kBool;
  for (const at::ScalarType dtype : dtypes) {
    dispatch::check_arithmetic(op, dtype);
    result = c10::promoteTypes(result, dtype);
  }
  return result;
}

dispatch::Result checked_result(const char* op, c10::SymDimVector sizes, at::ScalarType dtype) {
  // An empty result fits, whatever its other sizes.
  const auto is_zero = [](const c10::SymInt& size) { return size.maybe_as_int() == 0; };
  c10::SymInt bytes(std::any_of(sizes.begin(), sizes.end(), is_zero) ? 0 : c10::elementSize(dtype));
  for (const c10::SymInt& size : sizes) {
    TORCH_CHECK(!overflows(bytes, size), op, ": a result of shape ", dispatch::shape_of(sizes),
                " is too large for int64");
    bytes *= size;
  }
  return {std::move(sizes), dtype};
}

// torch.kron fails on operands of unlike layouts. Flattening also resets the strides of size-1
// dimensions, which contiguous() leaves alone. The cast is because ATen's CPU kernel would
// multiply by a single element without rounding it to the promoted dtype.
at::Tensor multiply_on_aten(const at::Tensor& a, const at::Tensor& b, at::ScalarType dtype) {
  const auto plain = [dtype](const at::Tensor& x) {
    return x.to(dtype).contiguous().flatten().view(x.sizes());
  };
  return at::kron(plain(a), plain(b));
}

at::Tensor differential(const at::Tensor& a, const at::Tensor& da, const at::Tensor& b,
                        const at::Tensor& db, const at::Scalar& alpha) {
  if (dispatch::is_one(alpha)) {
    return dispatch::differential<Kron>(a, da, b, db);
  }
  at::Tensor sum;
  for (const auto& [x, y] : {std::pair(da, b), std::pair(a, db)}) {
    if (x.defined() && y.defined()) {
      sum =
          gems::addkron(sum.defined() ? sum : x.new_empty({}), x, y, sum.defined() ? 1 : 0, alpha);
    }
  }
  return sum;
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("kron(Tensor self, Tensor other) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("kron.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)");
  dispatch::Operator<Kron>::register_kernels(library);
  library.impl("kron", c10::DispatchKey::Autograd, TORCH_FN(dispatch::bilinear_autograd<Kron>));

  namespace composite = at::compositeimplicitautograd;
  dispatch::OverrideFunctional<Kron, composite::kron>::add("kron", "aten::kron");
  dispatch::OverrideOut<Kron, composite::kron_outf>::add("kron", "aten::kron.out");
}

}  // namespace gems::ops::kron

namespace gems {

at::Tensor kron(const at::Tensor& self, const at::Tensor& other) {
  return dispatch::Operator<ops::kron::Kron>::call(self, other);
}

at::Tensor& kron_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& other) {
  return dispatch::Operator<ops::kron::Kron>::call_out(out, self, other);
}

}  // namespace gems
