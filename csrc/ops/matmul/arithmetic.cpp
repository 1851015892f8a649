#include "ops/matmul/arithmetic.h"

#include <ATen/Context.h>
#include <c10/util/env.h>

#include <atomic>

#include "gems/precision.h"

namespace gems {
namespace {

Fp32Precision from_the_environment() {
  const std::string name = c10::utils::get_env("GEMS_FP32_PRECISION").value_or("");
  if (!name.empty() && name != "exact" && name != "fast") {
    TORCH_WARN("gems: GEMS_FP32_PRECISION=", name, " is neither exact nor fast; using exact");
  }
  return name == "fast" ? Fp32Precision::kFast : Fp32Precision::kExact;
}

std::atomic<Fp32Precision>& fp32_precision() {
  static std::atomic<Fp32Precision> setting{from_the_environment()};
  return setting;
}

// The older `allowTF32CuBLAS` throws once `fp32_precision` has been set.
bool allows_tf32() {
  static const bool is_overridden = c10::utils::get_env("NVIDIA_TF32_OVERRIDE") == "0";
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         !at::NoTF32Guard::should_disable_tf32() && !is_overridden;
}

}  // namespace

void set_fp32_precision(Fp32Precision precision) { fp32_precision() = precision; }

Fp32Precision get_fp32_precision() { return fp32_precision(); }

ops::matmul::Arithmetic ops::matmul::arithmetic_for(c10::ScalarType dtype) {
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
      return allows_tf32() ? kTf32 : get_fp32_precision() == Fp32Precision::kFast ? kFast : kExact;
    default:
      return kExact;
  }
}

}  // namespace gems
