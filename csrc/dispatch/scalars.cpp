#include "dispatch/scalars.h"

#include <ATen/OpMathType.h>

#include <cmath>

#include "dispatch/operator.h"

namespace gems::dispatch {
namespace {

bool computes_in_fp32(at::ScalarType dtype) {
  return !c10::isIntegralType(dtype, /*includeBool=*/true) &&
         c10::toRealValueType(at::toOpMathType(dtype)) == at::kFloat;
}

at::Tensor multiply(const at::Tensor& tensor, const at::Scalar& factor) {
  return tensor.mul(factor);
}

}  // namespace

void check_coefficient(const char* op, const char* name, const at::Scalar& value,
                       at::ScalarType dtype) {
  TORCH_CHECK(
      value.isIntegral(/*includeBool=*/true) || !c10::isIntegralType(dtype, /*includeBool=*/true),
      op, ": ", name, " must be an integer for tensors of ", dtype, ", got a ",
      value.isComplex() ? "complex number" : "float");
  if (value.isSymbolic()) {
    return;
  }
  const c10::complex<double> number = value.toComplexDouble();
  TORCH_CHECK(number.imag() == 0 || c10::isComplexType(dtype), op, ": ", name, " is complex, ",
              number, ", but the tensors are ", dtype);
  for (const double part : {number.real(), number.imag()}) {
    TORCH_CHECK(!computes_in_fp32(dtype) || !std::isfinite(part) ||
                    std::abs(part) <= std::numeric_limits<float>::max(),
                op, ": ", name, " overflows float32, in which it is applied: ", part);
  }
}

runtime::Scalar coefficient(const at::Scalar& value, bool negated) {
  const c10::complex<double> number = negated ? -value.toComplexDouble() : value.toComplexDouble();
  return {number.real(), number.imag()};
}

bool is_zero(const at::Scalar& value, at::ScalarType dtype) {
  const c10::complex<double> number = value.toComplexDouble();
  const double size = std::abs(number.real()) + std::abs(number.imag());
  return computes_in_fp32(dtype) ? static_cast<float>(size) == 0 : size == 0;
}

at::Tensor scaled(const at::Tensor& tensor, const at::Scalar& factor) {
  if (!tensor.defined() || is_one(factor)) {
    return tensor;
  }
  // gems/_tracing.py puts that in a form whose factor a compiler leaves free to change.
  static const auto traced = find<decltype(multiply)>("gems::_scaled");
  return factor.isSymFloat() ? traced.call(tensor, factor) : multiply(tensor, factor);
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("_scaled(Tensor self, Scalar factor) -> Tensor", multiply);
}

}  // namespace gems::dispatch
