// The C++ API. Each function is its torch.ops.gems namesake, called through PyTorch's dispatcher,
// so autograd and autocast apply. As in ATen, an `_out` function takes `out` first and returns it.
#pragma once

#include <ATen/core/Tensor.h>

#include "gems/enable.h"
#include "gems/export.h"
#include "gems/precision.h"
#include "gems/version.h"

namespace gems {

// The Kronecker product of two tensors of any ranks, as torch.kron.
GEMS_API at::Tensor kron(const at::Tensor& self, const at::Tensor& other);
GEMS_API at::Tensor& kron_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& other);

// The Kronecker product of the last two dimensions. The others broadcast.
GEMS_API at::Tensor bkron(const at::Tensor& a, const at::Tensor& b);
GEMS_API at::Tensor& bkron_out(at::Tensor& out, const at::Tensor& a, const at::Tensor& b);

// beta * self + alpha * kron(a, b), in one pass and with one rounding.
GEMS_API at::Tensor addkron(const at::Tensor& self, const at::Tensor& a, const at::Tensor& b,
                            const at::Scalar& beta = 1, const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addkron_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& a,
                                 const at::Tensor& b, const at::Scalar& beta = 1,
                                 const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addkron_(at::Tensor& self, const at::Tensor& a, const at::Tensor& b,
                              const at::Scalar& beta = 1, const at::Scalar& alpha = 1);

// at::linear with the Kronecker product of the matrices `factors` as its weight. Their
// leading dimensions, if any, broadcast with the input's as in at::matmul.
GEMS_API at::Tensor kron_linear(const at::Tensor& input, at::TensorList factors,
                                const std::optional<at::Tensor>& bias = std::nullopt);
GEMS_API at::Tensor& kron_linear_out(at::Tensor& out, const at::Tensor& input,
                                     at::TensorList factors,
                                     const std::optional<at::Tensor>& bias = std::nullopt);

// beta * self + alpha * kron_linear(tokens, factors).
GEMS_API at::Tensor addkron_linear(const at::Tensor& self, const at::Tensor& tokens,
                                   at::TensorList factors, const at::Scalar& beta = 1,
                                   const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addkron_linear_out(at::Tensor& out, const at::Tensor& self,
                                        const at::Tensor& tokens, at::TensorList factors,
                                        const at::Scalar& beta = 1, const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addkron_linear_(at::Tensor& self, const at::Tensor& tokens,
                                     at::TensorList factors, const at::Scalar& beta = 1,
                                     const at::Scalar& alpha = 1);

// The outer product of two vectors, as torch.outer.
GEMS_API at::Tensor outer(const at::Tensor& self, const at::Tensor& vec2);
GEMS_API at::Tensor& outer_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec2);

// The product of a matrix and a vector, as torch.mv.
GEMS_API at::Tensor mv(const at::Tensor& self, const at::Tensor& vec);
GEMS_API at::Tensor& mv_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec);

// The product of two matrices, as torch.mm.
GEMS_API at::Tensor mm(const at::Tensor& self, const at::Tensor& mat2);
GEMS_API at::Tensor& mm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat2);

// beta * self + alpha * mm(mat1, mat2), as torch.addmm.
GEMS_API at::Tensor addmm(const at::Tensor& self, const at::Tensor& mat1, const at::Tensor& mat2,
                          const at::Scalar& beta = 1, const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addmm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat1,
                               const at::Tensor& mat2, const at::Scalar& beta = 1,
                               const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addmm_(at::Tensor& self, const at::Tensor& mat1, const at::Tensor& mat2,
                            const at::Scalar& beta = 1, const at::Scalar& alpha = 1);

// The products of two batches of matrices, as torch.bmm.
GEMS_API at::Tensor bmm(const at::Tensor& self, const at::Tensor& mat2);
GEMS_API at::Tensor& bmm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat2);

// beta * self + alpha * bmm(batch1, batch2), as torch.baddbmm.
GEMS_API at::Tensor baddbmm(const at::Tensor& self, const at::Tensor& batch1,
                            const at::Tensor& batch2, const at::Scalar& beta = 1,
                            const at::Scalar& alpha = 1);
GEMS_API at::Tensor& baddbmm_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& batch1,
                                 const at::Tensor& batch2, const at::Scalar& beta = 1,
                                 const at::Scalar& alpha = 1);
GEMS_API at::Tensor& baddbmm_(at::Tensor& self, const at::Tensor& batch1, const at::Tensor& batch2,
                              const at::Scalar& beta = 1, const at::Scalar& alpha = 1);

// Those four with the result's dtype given, which may be fp32 for 16-bit operands. They have names
// of their own, so that a program can still take the address of gems::bmm.
GEMS_API at::Tensor mm_dtype(const at::Tensor& self, const at::Tensor& mat2,
                             at::ScalarType out_dtype);
GEMS_API at::Tensor& mm_dtype_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat2,
                                  at::ScalarType out_dtype);
GEMS_API at::Tensor addmm_dtype(const at::Tensor& self, const at::Tensor& mat1,
                                const at::Tensor& mat2, at::ScalarType out_dtype,
                                const at::Scalar& beta = 1, const at::Scalar& alpha = 1);
GEMS_API at::Tensor& addmm_dtype_out(at::Tensor& out, const at::Tensor& self,
                                     const at::Tensor& mat1, const at::Tensor& mat2,
                                     at::ScalarType out_dtype, const at::Scalar& beta = 1,
                                     const at::Scalar& alpha = 1);
GEMS_API at::Tensor bmm_dtype(const at::Tensor& self, const at::Tensor& mat2,
                              at::ScalarType out_dtype);
GEMS_API at::Tensor& bmm_dtype_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& mat2,
                                   at::ScalarType out_dtype);
GEMS_API at::Tensor baddbmm_dtype(const at::Tensor& self, const at::Tensor& batch1,
                                  const at::Tensor& batch2, at::ScalarType out_dtype,
                                  const at::Scalar& beta = 1, const at::Scalar& alpha = 1);
GEMS_API at::Tensor& baddbmm_dtype_out(at::Tensor& out, const at::Tensor& self,
                                       const at::Tensor& batch1, const at::Tensor& batch2,
                                       at::ScalarType out_dtype, const at::Scalar& beta = 1,
                                       const at::Scalar& alpha = 1);

// The elements of `self` that `index` picks along `dim`, as torch.gather.
GEMS_API at::Tensor gather(const at::Tensor& self, int64_t dim, const at::Tensor& index,
                           bool sparse_grad = false);
GEMS_API at::Tensor& gather_out(at::Tensor& out, const at::Tensor& self, int64_t dim,
                                const at::Tensor& index, bool sparse_grad = false);
// The gradient of gather's `self`, of which only the shape is read.
GEMS_API at::Tensor gather_backward(const at::Tensor& grad, const at::Tensor& self, int64_t dim,
                                    const at::Tensor& index, bool sparse_grad);

// Loads all of a GPU's kernels, which are otherwise each loaded by the first call that needs them.
// With no index it takes the current GPU, and does nothing if there is none. Nor does it for a CPU.
GEMS_API void preload(c10::Device device = c10::kCUDA);

}  // namespace gems
