#include "ops/matmul/arithmetic.h"

#include <ATen/Context.h>
#include <c10/util/env.h>

namespace gems::ops::matmul {
namespace {

// The older `allowTF32CuBLAS` throws once `fp32_precision` has been set.
bool allows_tf32() {
  static const bool is_overridden = c10::utils::get_env("NVIDIA_TF32_OVERRIDE") == "0";
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         !at::NoTF32Guard::should_disable_tf32() && !is_overridden;
}

}  // namespace

Arithmetic arithmetic_for(c10::ScalarType dtype) {
  using enum Arithmetic;
  const auto of_16_bits = [](at::CuBLASReductionOption option) {
    return option == at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK ? kUnsplit
                                                                                       : kExact;
  };
  switch (dtype) {
    case at::kHalf:
      return of_16_bits(at::globalContext().allowFP16ReductionCuBLAS());
    case at::kBFloat16:
      return of_16_bits(at::globalContext().allowBF16ReductionCuBLAS());
    case at::kFloat:
      return allows_tf32() ? kTf32 : kExact;
    default:
      return kExact;
  }
}

}  // namespace gems::ops::matmul
