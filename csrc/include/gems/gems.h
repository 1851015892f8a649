// The C++ API. Each function is its torch.ops.gems namesake, called through PyTorch's dispatcher,
// so autograd and autocast apply. As in ATen, an `_out` function takes `out` first and returns it.
#pragma once

#include <ATen/core/Tensor.h>

#include "gems/export.h"

namespace gems {

// The Kronecker product of two tensors of any ranks, as torch.kron.
GEMS_API at::Tensor kron(const at::Tensor& self, const at::Tensor& other);
GEMS_API at::Tensor& kron_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& other);

// The outer product of two vectors, as torch.outer.
GEMS_API at::Tensor outer(const at::Tensor& self, const at::Tensor& vec2);
GEMS_API at::Tensor& outer_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec2);

// The product of a matrix and a vector, as torch.mv.
GEMS_API at::Tensor mv(const at::Tensor& self, const at::Tensor& vec);
GEMS_API at::Tensor& mv_out(at::Tensor& out, const at::Tensor& self, const at::Tensor& vec);

}  // namespace gems
