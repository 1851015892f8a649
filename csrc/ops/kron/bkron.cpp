// gems::bkron: checks, gradient and registration. vmap's rules for kron use the gradient too.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "dispatch/autocast.h"
#include "dispatch/bilinear.h"
#include "dispatch/scalars.h"
#include "gems/gems.h"
#include "ops/kron/backward.h"
#include "ops/kron/forward.h"
#include "ops/kron/kron.h"
#include "ops/matmul/gradient.h"

namespace gems::ops::kron {
namespace {

using at::Tensor;
using dispatch::is_single;
using dispatch::shape_of;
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
  // `split` is grad's shape with each product of sizes as two, and `spread` the other's beside it.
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

// Whether nothing records, traces or maps what is done with the tensor, and it is as it is stored.
bool is_plain(const Tensor& x) {
  return !x.defined() || !(dispatch::needs_grad(x) || dispatch::tangent(x).defined() ||
                           at::isTensorSubclassLike(x) || x.is_conj() || x.is_neg());
}

// Both gradients from one read of `grad`, for pairs that each fill a program. Otherwise empty.
dispatch::Tensors in_one_pass(const char* op, const Tensor& grad, const Tensor& a, const Tensor& b,
                              Sizes a_sizes, Sizes b_sizes) {
  constexpr Index kSmallestProduct = 1024;
  const auto batch = [](Sizes sizes) { return sizes.slice(0, sizes.size() - 2); };
  if (!is_plain(grad) || !is_plain(a) || !is_plain(b) || batch(a_sizes) != batch(b_sizes) ||
      grad.numel() == 0 || grad.size(-2) * grad.size(-1) < kSmallestProduct) {
    return {};
  }
  const c10::Device device = dispatch::common_device(op, {&grad, &a, &b});
  const auto target = runtime::find_target(op, device);
  if (!target) {
    return {};
  }
  const dispatch::LoggedCall logged("gems::bkron's backward", grad, a, b);
  const c10::DeviceGuard guard(device);
  const auto stacked = [&](const Tensor& x) {
    return x.defined() ? x.to(grad.scalar_type()).reshape({-1, x.size(-2), x.size(-1)}) : x;
  };
  const Tensor matrices = stacked(grad);
  const auto sizes_of = [&](Sizes sizes) {
    return std::array{matrices.size(0), sizes.end()[-2].expect_int(), sizes.back().expect_int()};
  };
  const auto gradient = [&](Sizes sizes, const Tensor& other) {
    return other.defined() ? dispatch::allocate(sizes, grad.scalar_type(), device) : Tensor();
  };
  const std::array sizes = {sizes_of(a_sizes), sizes_of(b_sizes)};
  const Side left{sizes[0], stacked(a), gradient(a_sizes, b)};
  const Side right{sizes[1], stacked(b), gradient(b_sizes, a)};
  differentiate_batches(*target, matrices, left, right);
  return {left.gradient, right.gradient};
}

struct Bkron {
  static constexpr const char* name = "gems::bkron";
  static constexpr const char* node_name = "GemsBkronBackward";
  static constexpr bool casts_to_out = true;

  static dispatch::Result check(const Tensor& a, const Tensor& b) {
    TORCH_CHECK(a.dim() >= 2 && b.dim() >= 2, name,
                ": expected matrices or batches of them, got shapes ", shape_of(a), " and ",
                shape_of(b));
    const Sizes left = a.sym_sizes(), right = b.sym_sizes();
    c10::SymDimVector sizes =
        product_sizes(name, left.slice(left.size() - 2), right.slice(right.size() - 2));
    for (int64_t back = 3; back <= std::max(a.dim(), b.dim()); ++back) {
      const c10::SymInt x = back <= a.dim() ? a.sym_size(-back) : 1;
      const c10::SymInt y = back <= b.dim() ? b.sym_size(-back) : 1;
      if (!is_single(x) && !is_single(y)) {
        TORCH_SYM_CHECK(x.sym_eq(y), name, ": the leading dimensions of shapes ", shape_of(a),
                        " and ", shape_of(b), " do not broadcast");
      }
      sizes.insert(sizes.begin(), is_single(x) ? y : x);
    }
    return promoted_result(name, std::move(sizes), a, b);
  }

  static constexpr auto run = multiply_batches;

  static Tensor on_aten(const Tensor& a, const Tensor& b) {
    const dispatch::Result result = check(a, b);
    const Tensor left = a.to(result.dtype).unsqueeze(-1).unsqueeze(-3);
    return left.mul(b.to(result.dtype).unsqueeze(-2).unsqueeze(-4)).reshape_symint(result.sizes);
  }

  static dispatch::Tensors backward(const Tensor& grad, const Tensor& a, const Tensor& b,
                                    Sizes a_sizes, Sizes b_sizes) {
    if (auto found = in_one_pass(name, grad, a, b, a_sizes, b_sizes); !found.empty()) {
      return found;
    }
    const int64_t batch_rank = grad.dim() - 2;
    return {b.defined() ? factor_gradient(grad, b, a_sizes, batch_rank, true, 1) : Tensor(),
            a.defined() ? factor_gradient(grad, a, b_sizes, batch_rank, false, 1) : Tensor()};
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("bkron(Tensor a, Tensor b) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("bkron.out(Tensor a, Tensor b, *, Tensor(a!) out) -> Tensor(a!)");
  dispatch::Operator<Bkron>::register_kernels(library);
  library.impl("bkron", c10::DispatchKey::Autograd, TORCH_FN(dispatch::bilinear_autograd<Bkron>));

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

namespace gems {

at::Tensor bkron(const at::Tensor& a, const at::Tensor& b) {
  return dispatch::Operator<ops::kron::Bkron>::call(a, b);
}

at::Tensor& bkron_out(at::Tensor& out, const at::Tensor& a, const at::Tensor& b) {
  return dispatch::Operator<ops::kron::Bkron>::call_out(out, a, b);
}

}  // namespace gems
