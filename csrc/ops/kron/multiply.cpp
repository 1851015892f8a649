#include "ops/kron/multiply.h"

#include <bit>

#include "dispatch/autograd.h"
#include "dispatch/scalars.h"
#include "dispatch/tensors.h"
#include "ops/kron/pieces.h"
#include "ops/kron/plan_product.h"
#include "ops/pack.h"

namespace gems::ops::kron {
namespace {

using at::Tensor;
using runtime::pointer_to;
using runtime::Target;

Problem part_of(const Problem& whole, const Piece& piece) {
  Problem part{piece.layout,
               piece.in_product(whole.out),
               {piece.in_factor(0, whole.factors[0]), piece.in_factor(1, whole.factors[1])},
               whole.element_bytes,
               whole.addend};
  if (part.addend) {
    part.addend->values = piece.in_addend(part.addend->values);
  }
  return part;
}

// False, with nothing done, where the factors have too many dimensions for the kernels.
bool try_launch(const Target& target, const Tensor& out, const Tensor& a, const Tensor& b,
                int64_t a_trailing, const Uses& uses, std::optional<Addend> addend = {}) {
  const Problem problem{
      Layout(out.strides(), {a.sizes(), a.strides(), a_trailing}, Factor::of(b), uses),
      pointer_to(out),
      {pointer_to(a), pointer_to(b)},
      out.element_size(),
      addend};
  if (!problem.layout.fits_kernels()) {
    return false;
  }
  if (is_one_piece(problem.layout)) {
    run(target, problem);
  } else {
    for (const Piece& piece : cut(problem.layout)) {
      run(target, part_of(problem, piece));
    }
  }
  return true;
}

// The kernels widen fp32 to fp64 themselves. Any other operand of another dtype is cast first.
bool needs_cast(const Tensor& factor, at::ScalarType dtype) {
  const bool widened = factor.scalar_type() == at::kFloat && dtype == at::kDouble;
  return factor.scalar_type() != dtype && !widened;
}

Tensor as_operand(const Tensor& factor, at::ScalarType dtype) {
  return needs_cast(factor, dtype) ? factor.to(dtype) : factor;
}

// Whether its dimensions lie in memory in another order than their own.
bool is_permuted(const at::Tensor& tensor) {
  int64_t inner_stride = 0;
  for (int64_t d = tensor.dim() - 1; d >= 0; --d) {
    if (tensor.size(d) > 1 && tensor.stride(d) != 0 &&
        tensor.stride(d) <= std::exchange(inner_stride, tensor.stride(d))) {
      return true;
    }
  }
  return false;
}

// The most steps along a batch's first dimension that leave a launch its fast variants.
Index steps_per_launch(const Tensor& out) {
  constexpr Index kSmallProduct = 1024;  // under this the flat kernel takes any number of them
  const bool any = out.dim() == 2 || out.size(-2) * out.size(-1) < kSmallProduct;
  return any ? out.size(0) : runtime::kMaxGrid[1];
}

// An integer goes in the bits of the real part, since a double could not hold every one.
runtime::Scalar coefficient_for(const at::Scalar& value, at::ScalarType dtype) {
  if (!c10::isIntegralType(dtype, /*includeBool=*/true)) {
    return dispatch::coefficient(value);
  }
  return {std::bit_cast<double>(dtype == at::kBool ? int64_t{value.toBool()} : value.toLong())};
}

}  // namespace

void multiply(const Target& target, const Tensor& out, const Tensor& a, const Tensor& b,
              int64_t a_trailing) {
  const Tensor left = as_operand(a, out.scalar_type()), right = as_operand(b, out.scalar_type());
  if (!try_launch(target, out, left, right, a_trailing, {})) {
    // Form the product as a matrix, then move it into place.
    const Tensor matrix =
        dispatch::allocate({a.numel(), b.numel()}, out.scalar_type(), out.device());
    multiply(target, matrix, left.flatten(), right.flatten(), /*a_trailing=*/1);
    const Tensor place = separate_factors(out, {a.sizes(), {}, a_trailing}, {b.sizes(), {}});
    pack(target, View::of(place), View::of(matrix.view(place.sizes())));
  }
}

const char* why_aten(const Target& target, c10::IntArrayRef sizes, const Tensor& a, const Tensor& b,
                     int64_t a_trailing) {
  if (is_permuted(a) || is_permuted(b)) {
    return "ATen: its result keeps a transposed or channels-last operand's layout";
  }
  const View out = View::fresh(sizes, c10::promoteTypes(a.scalar_type(), b.scalar_type()));
  if (out.data.span == 0) {
    return nullptr;
  }
  const auto operand = [dtype = out.data.dtype](const Tensor& factor) {
    return needs_cast(factor, dtype) ? unallocated(factor.numel(), dtype) : pointer_to(factor);
  };
  const Problem whole{Layout(out.strides, {a.sizes(), a.strides(), a_trailing}, Factor::of(b), {}),
                      out.data,
                      {operand(a), operand(b)},
                      static_cast<Index>(c10::elementSize(out.data.dtype))};
  const int gradients = dispatch::needs_grad(a) + dispatch::needs_grad(b);
  // With more dimensions than the kernels take, PyTorch's division for each costs more than a pack.
  const bool is_ours =
      !whole.layout.fits_kernels() ||
      is_priced_below_aten(
          target, is_one_piece(whole.layout) ? whole : part_of(whole, cut(whole.layout)[0]),
          gradients);
  return is_ours ? nullptr : runtime::kAtenIsCheaper;
}

void multiply_batches(const Target& target, const Tensor& out, const Tensor& a, const Tensor& b) {
  const Tensor left = as_operand(a, out.scalar_type()), right = as_operand(b, out.scalar_type());
  const Index steps = out.size(0), most = steps_per_launch(out);
  if (steps <= most && try_launch(target, out, left, right, 0, {.batch_rank = out.dim() - 2})) {
    return;
  }
  // In pieces along the first dimension. A piece of one step loses that dimension.
  const Index piece = steps > most ? most : 1;
  for (Index first = 0; first < steps; first += piece) {
    const Index count = std::min(piece, steps - first);
    const auto part = [&](const Tensor& all) {
      if (all.dim() < out.dim()) {
        return all;
      }
      const Tensor kept = all.size(0) > 1 ? all.narrow(0, first, count) : all;
      return count == 1 ? kept.squeeze(0) : kept;
    };
    multiply_batches(target, part(out), part(left), part(right));
  }
}

void multiply_add(const Target& target, const Tensor& out, const Tensor& self, const Tensor& a,
                  const Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  const at::ScalarType dtype =
      c10::promoteTypes(out.scalar_type(), c10::promoteTypes(a.scalar_type(), b.scalar_type()));
  // Without values the kernel adds beta times zero, and -0 changes no sum, nor any zero's sign.
  const bool is_inexact = !c10::isIntegralType(dtype, /*includeBool=*/true);
  Addend addend{{}, coefficient_for(alpha, dtype), {is_inexact ? -0.0 : 0.0}};
  Tensor values;
  Uses uses;
  if (!dispatch::is_zero(beta, dtype)) {
    values = self.to(out.scalar_type());
    values = values.sizes() == out.sizes() ? values : values.expand(out.sizes());
    addend.values = pointer_to(values);
    addend.beta = coefficient_for(beta, dtype);
    uses.addend_strides = values.strides();
  }
  if (!try_launch(target, out, a.to(dtype), b.to(dtype), 0, uses, addend)) {
    // As matrices, with the values moved out of place and back.
    const Factor a_place{a.sizes(), {}}, b_place{b.sizes(), {}};
    const Tensor place = separate_factors(out, a_place, b_place);
    const Tensor matrix =
        dispatch::allocate({a.numel(), b.numel()}, out.scalar_type(), out.device());
    const View in_matrix = View::of(matrix.view(place.sizes()));
    if (values.defined()) {
      pack(target, in_matrix, View::of(separate_factors(values, a_place, b_place)));
    }
    multiply_add(target, matrix, matrix, a.reshape({-1, 1}), b.flatten(), beta, alpha);
    pack(target, View::of(place), in_matrix);
  }
}

}  // namespace gems::ops::kron
