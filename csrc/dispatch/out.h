// What every `.out` overload and in-place operator shares.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "dispatch/result.h"

namespace gems::dispatch {

// Throws unless `out` may receive the result: with `casts`, in any dtype that can_cast allows.
void check_out(const char* op, const at::Tensor& out, const Result& result, bool casts);

// Whether a kernel may write the result straight into `out`, once that is resized. If not, it is
// computed apart and copied in, which gives the right answer even where `out` overlaps an input.
bool writes_directly(const at::Tensor& out, const Result& result,
                     c10::ArrayRef<const at::Tensor*> inputs);

// Whether the two are the same elements in the same places.
bool is_same_view(const at::Tensor& a, const at::Tensor& b);

// Resizes as ATen does, with its warning for a tensor that was not empty.
void resize_out(const at::Tensor& out, const Result& result);

// Registers the ADInplaceOrView and Functionalize kernels of an `.out` overload, or of an in-place
// operator `<name>_` whose functional form is `<name>`.
void register_write_kernels(torch::Library& library, const std::string& overload);

// Registers the Autograd, ADInplaceOrView and Functionalize kernels of `<name>.out` or
// `<name>.<form>_out`. Its last argument is `out`, and `<name>` or `<name>.<form>` takes the
// others.
void register_out_kernels(torch::Library& library, const std::string& overload);

}  // namespace gems::dispatch
