// bkron's gradients. gems::_bkron_backward forms both in one pass. gems::_bkron_gradient composes
// one from other operators, so it serves any shapes and transforms, and vmap's rule for kron too.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "dispatch/autocast.h"
#include "dispatch/scalars.h"
#include "ops/kron/gradients.h"
#include "ops/kron/kron.h"
#include "ops/kron/plan_gradients.h"
#include "ops/matmul/gradient.h"

namespace gems::ops::kron {
namespace {

using at::Tensor;
using dispatch::is_single;
using dispatch::shape_of;
using dispatch::TensorPair;
using MaybeTensor = std::optional<Tensor>;
using Sizes = c10::SymIntArrayRef;

// Some dimensions of a tensor that are to become one.
struct Group {
  c10::DimVector dims;
  c10::SymInt size = 1;

  void add(int64_t dim, const c10::SymInt& length) {
    dims.push_back(dim);
    size *= length;
  }
};

// The gradient of the factor of shape `sizes`, given the other one, where the first `batch_rank`
// dimensions broadcast, times alpha. It is rounded once.
Tensor factor_gradient(const Tensor& grad, const Tensor& other, Sizes sizes, int64_t batch_rank,
                       bool is_first, const at::Scalar& alpha) {
  const int64_t rank = grad.dim();
  TORCH_CHECK(other.dim() <= rank && std::ssize(sizes) <= rank,
              "gems::_bkron_gradient: a gradient of shape ", shape_of(grad),
              " does not suit factors of shapes ", shape_of(other), " and ", shape_of(sizes));
  const auto size_at = [rank](Sizes shape, int64_t d) {
    const int64_t own = d - rank + std::ssize(shape);
    return own < 0 ? c10::SymInt(1) : shape[own];
  };
  // `split` is grad's shape with each Kronecker dimension viewed as two, a's size and then b's.
  // `spread` is the other factor's shape at that rank, with 1 along this factor's own dimensions.
  c10::SymDimVector split, spread;
  Group shared, kept, summed;
  const auto place = [&](Group& group, const c10::SymInt& size) {
    group.add(std::ssize(split), size);
    split.push_back(size);
    spread.push_back(&group == &kept ? 1 : size);
  };
  c10::DimVector own_order;  // of the factor's dimensions in `split`
  for (int64_t d = 0; d < rank; ++d) {
    const c10::SymInt own = size_at(sizes, d), others = size_at(other.sym_sizes(), d);
    if (d < batch_rank && is_single(own)) {
      place(summed, others);
      continue;
    }
    if (d >= batch_rank && !is_first) {
      place(summed, others);
    }
    own_order.push_back(std::ssize(split));
    place(d < batch_rank && !is_single(others) ? shared : kept, own);
    if (d >= batch_rank && is_first) {
      place(summed, others);
    }
  }

  const Tensor vectors = other.to(grad.scalar_type()).conj();
  // A compiler fuses this into one read, and a DTensor could not be reshaped into matrices.
  if (grad.key_set().has(c10::DispatchKey::Python) && !summed.dims.empty()) {
    const Tensor wide = vectors.to(at::toOpMathType(grad.scalar_type())).reshape_symint(spread);
    const Tensor sums = grad.reshape_symint(split).mul(wide).sum(summed.dims);
    return dispatch::scaled(sums, alpha).to(grad.scalar_type()).reshape_symint(sizes);
  }

  c10::DimVector order = shared.dims;
  order.append(kept.dims);
  c10::SymDimVector found_sizes;
  c10::DimVector restored(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    found_sizes.push_back(split[order[i]]);
    restored[std::ranges::find(own_order, order[i]) - own_order.begin()] = i;
  }
  order.append(summed.dims);
  const auto arranged = [&](const Tensor& tensor, Sizes parts, Sizes matrices) {
    return tensor.reshape_symint(parts).permute(order).reshape_symint(matrices);
  };
  const dispatch::KeepDtype despite_autocast(grad);
  return matmul::scaled_product(arranged(grad, split, {shared.size, kept.size, summed.size}),
                                arranged(vectors, spread, {shared.size, summed.size, 1}), alpha)
      .reshape_symint(found_sizes)
      .permute(restored)
      .reshape_symint(sizes);
}

TensorPair composed(const Tensor& grad, const Tensor& a, const Tensor& b, Sizes a_sizes,
                    Sizes b_sizes) {
  const int64_t batch_rank = grad.dim() - 2;
  return {b.defined() ? factor_gradient(grad, b, a_sizes, batch_rank, true, 1) : Tensor(),
          a.defined() ? factor_gradient(grad, a, b_sizes, batch_rank, false, 1) : Tensor()};
}

Sizes batch_of(Sizes sizes) { return sizes.slice(0, sizes.size() - 2); }

// For factors whose leading dimensions are equal.
struct BkronBackward {
  static constexpr const char* name = "gems::_bkron_backward";

  static dispatch::ResultPair check(const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                                    Sizes a_sizes, Sizes b_sizes) {
    TORCH_CHECK(
        a_sizes.size() >= 2 && b_sizes.size() >= 2 && batch_of(a_sizes) == batch_of(b_sizes), name,
        ": expected two equal batches of matrices, got shapes ", shape_of(a_sizes), " and ",
        shape_of(b_sizes));
    return check_gradients(name, grad, a, b, a_sizes, b_sizes,
                           product_sizes(name, a_sizes, b_sizes.slice(b_sizes.size() - 2)));
  }

  static TensorPair compute(const runtime::Target& target, const dispatch::ResultPair& results,
                            const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                            Sizes a_sizes, Sizes b_sizes) {
    if (grad.numel() == 0 || (!results.first && !results.second)) {
      return on_aten(grad, a, b, a_sizes, b_sizes);
    }
    const auto stacked = [&](const Tensor& x) {
      return x.defined() ? x.to(grad.scalar_type()).reshape({-1, x.size(-2), x.size(-1)}) : x;
    };
    const Tensor matrices = stacked(grad);
    const auto sizes_of = [&](Sizes sizes) {
      return std::array{matrices.size(0), sizes.end()[-2].expect_int(), sizes.back().expect_int()};
    };
    const std::array sizes = {sizes_of(a_sizes), sizes_of(b_sizes)};
    const auto [a_grad, b_grad] = dispatch::allocate(results, grad.device());
    differentiate_batches(target, matrices, {sizes[0], stacked(a.value_or(Tensor())), a_grad},
                          {sizes[1], stacked(b.value_or(Tensor())), b_grad});
    return {a_grad, b_grad};
  }

  static TensorPair on_aten(const Tensor& grad, const MaybeTensor& a, const MaybeTensor& b,
                            Sizes a_sizes, Sizes b_sizes) {
    return composed(grad, a.value_or(Tensor()), b.value_or(Tensor()), a_sizes, b_sizes);
  }

  // The one pass has no derivatives of its own.
  static TensorPair autograd(c10::DispatchKeySet keys, const Tensor& grad, const MaybeTensor& a,
                             const MaybeTensor& b, Sizes a_sizes, Sizes b_sizes) {
    const auto is_differentiated = [](const Tensor* x) {
      return dispatch::needs_grad(*x) || dispatch::tangent(*x).defined();
    };
    if (std::ranges::none_of(dispatch::tensors_among(grad, a, b), is_differentiated)) {
      return dispatch::Operator<BkronBackward>::below_autograd(keys, grad, a, b, a_sizes, b_sizes);
    }
    check(grad, a, b, a_sizes, b_sizes);
    return on_aten(grad, a, b, a_sizes, b_sizes);
  }
};

// Each pair must fill a program. Compilers, vmap and DTensor do better with the composed form, and
// it reads a conjugate or negative view with no copy.
bool suits_one_pass(const Tensor& grad, const Tensor& a, const Tensor& b, Sizes a_sizes,
                    Sizes b_sizes) {
  constexpr Index kSmallestProduct = 1024;
  const auto is_plain = [](const Tensor& x) {
    return !x.defined() || !(at::isTensorSubclassLike(x) || x.is_conj() || x.is_neg());
  };
  return is_plain(grad) && is_plain(a) && is_plain(b) && batch_of(a_sizes) == batch_of(b_sizes) &&
         grad.size(-2) * grad.size(-1) >= kSmallestProduct;
}

}  // namespace

dispatch::Tensors batch_gradients(const Tensor& grad, const Tensor& a, const Tensor& b,
                                  Sizes a_sizes, Sizes b_sizes) {
  auto [a_grad, b_grad] = suits_one_pass(grad, a, b, a_sizes, b_sizes)
                              ? dispatch::Operator<BkronBackward>::call(
                                    grad, dispatch::given(a), dispatch::given(b), a_sizes, b_sizes)
                              : composed(grad, a, b, a_sizes, b_sizes);
  return {std::move(a_grad), std::move(b_grad)};
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def(
      "_bkron_backward(Tensor grad, Tensor? a, Tensor? b, SymInt[] a_sizes, SymInt[] b_sizes) -> "
      "(Tensor, Tensor)");
  dispatch::Operator<BkronBackward>::register_kernels(library);
  library.impl("_bkron_backward", c10::DispatchKey::Autograd, TORCH_FN(BkronBackward::autograd));

  library.def(
      "_bkron_gradient(Tensor grad, Tensor other, SymInt[] sizes, int batch_rank, bool is_first, "
      "Scalar alpha) "
      "-> Tensor",
      {at::Tag::pt2_compliant_tag});
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                         c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl("_bkron_gradient", key, TORCH_FN(factor_gradient));
  }
}

}  // namespace gems::ops::kron
