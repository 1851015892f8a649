// How gems multiplies fp32 matrices. The setting holds for the whole process, and so for autograd's
// threads too. It starts as the environment variable GEMS_FP32_PRECISION says: "exact" or "fast".
#pragma once

#include "gems/export.h"

namespace gems {

enum class Fp32Precision {
  // As exact as PyTorch over the whole range. The default.
  kExact,
  // On Hopper a large product may take half the work, and keep 22 of its operands' 24 bits. Where
  // PyTorch allows TF32 it changes nothing.
  kFast,
};

GEMS_API void set_fp32_precision(Fp32Precision precision);
GEMS_API Fp32Precision get_fp32_precision();

// Sets it, and on destruction restores what it found.
class [[nodiscard]] Fp32PrecisionGuard {
 public:
  explicit Fp32PrecisionGuard(Fp32Precision precision) { set_fp32_precision(precision); }
  Fp32PrecisionGuard(const Fp32PrecisionGuard&) = delete;
  Fp32PrecisionGuard& operator=(const Fp32PrecisionGuard&) = delete;
  ~Fp32PrecisionGuard() { set_fp32_precision(found_); }

 private:
  Fp32Precision found_ = get_fp32_precision();
};

}  // namespace gems
