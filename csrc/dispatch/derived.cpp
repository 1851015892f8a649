#include "dispatch/derived.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "dispatch/tensors.h"

namespace gems::dispatch {
namespace {

using c10::Argument;
using c10::OperatorHandle;
using torch::jit::Stack;

OperatorHandle handle_of(const std::string& overload) {
  const auto [name, form] = torch::jit::parseName(overload);
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), form.c_str());
}

bool is_coefficient(const Argument& argument) {
  return argument.type()->kind() == c10::NumberType::Kind;
}

Argument optional_tensor(const std::string& name) {
  return {name, c10::OptionalType::ofTensor(), std::nullopt, c10::IValue(), /*kwarg_only=*/true};
}

// A kernel that turns its arguments into those of another operator, and calls that.
class Forwarding : public c10::OperatorKernel {
 public:
  using Adapt = void (*)(const c10::FunctionSchema& target, Stack& stack);

  Forwarding(OperatorHandle target, Adapt adapt) : target_(target), adapt_(adapt) {}

  static torch::CppFunction to(OperatorHandle target, Adapt adapt) {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Forwarding>(target, adapt));
  }

  void operator()(const OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    adapt_(target_.schema(), *stack);
    target_.callBoxed(stack);
    torch::jit::drop(*stack, target_.schema().returns().size() - op.schema().returns().size());
  }

 private:
  OperatorHandle target_;
  Adapt adapt_;
};

// A meta tensor has no value, so a number of its kind serves the checks.
c10::Scalar value_of(const at::Tensor& tensor) {
  if (!tensor.is_meta()) {
    return tensor.item();
  }
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true) ? c10::Scalar(1) : 1.0;
}

void read_coefficients(const c10::FunctionSchema& target, Stack& stack) {
  auto given = stack.end() - std::ssize(target.arguments());
  for (const Argument& argument : target.arguments()) {
    c10::IValue& value = *given++;
    if (is_coefficient(argument) && value.isNone()) {
      value = *argument.default_value();
    } else if (is_coefficient(argument)) {
      const at::Tensor tensor = value.toTensor();
      TORCH_CHECK(tensor.dim() == 0, target.name(), ": expected ", argument.name(),
                  " to be a number or a 0-dim tensor, got shape ", shape_of(tensor));
      TORCH_CHECK(!(c10::GradMode::is_enabled() && tensor.requires_grad()) &&
                      !tensor._fw_grad(/*level=*/0).defined(),
                  target.name(), ": ", argument.name(),
                  " requires grad or has a tangent, but coefficients are not differentiated. "
                  "Detach it, or multiply an operand by it");
      value = value_of(tensor);
    }
  }
}

void read_late_coefficients(const c10::FunctionSchema& target, Stack& stack) {
  const std::vector<Argument>& arguments = target.arguments();
  const Stack tensors = torch::jit::pop(stack, std::ranges::count_if(arguments, is_coefficient));
  auto late = tensors.begin();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_coefficient(arguments[i]) && (late++)->isTensor()) {
      torch::jit::peek(stack, i, arguments.size()) = value_of(late[-1].toTensor());
    }
  }
}

void keep_arguments(const c10::FunctionSchema&, Stack&) {}

void define(torch::Library& library, c10::FunctionSchema schema,
            const std::vector<at::Tag>& tags = {}) {
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  library.def(std::move(schema), tags);
}

}  // namespace

void derive_tensor_overload(torch::Library& library, const std::string& overload) {
  const OperatorHandle target = handle_of(overload);
  const c10::FunctionSchema& schema = target.schema();
  std::vector<Argument> arguments = schema.arguments();
  for (Argument& argument : arguments) {
    argument = is_coefficient(argument) ? optional_tensor(argument.name()) : argument;
  }
  const std::string form =
      schema.overload_name().empty() ? "Tensor" : "Tensor_" + schema.overload_name();
  define(library, {schema.name(), form, arguments, schema.returns()});
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                         c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl(c10::str(schema.name(), ".", form).c_str(), key,
                 Forwarding::to(target, read_coefficients));
  }
}

void derive_traced_forms(torch::Library& library, const std::string& overload) {
  const OperatorHandle target = handle_of(overload);
  const c10::FunctionSchema& schema = target.schema();
  std::vector<Argument> arguments = schema.arguments();
  const auto returns = schema.is_mutable() ? std::vector<Argument>() : schema.returns();
  const auto derive = [&](const char* prefix, Forwarding::Adapt adapt,
                          const std::vector<at::Tag>& tags) {
    const c10::OperatorName name(std::string(schema.name()).insert(std::strlen("gems::"), prefix),
                                 schema.overload_name());
    define(library, {name.name, name.overload_name, arguments, returns}, tags);
    library.impl(c10::toString(name).c_str(), c10::DispatchKey::CompositeExplicitAutograd,
                 Forwarding::to(target, adapt));
  };
  if (schema.is_mutable()) {
    derive("_void_", keep_arguments, {});
  }
  for (const Argument& argument : schema.arguments()) {
    if (is_coefficient(argument)) {
      arguments.push_back(optional_tensor("late_" + argument.name()));
    }
  }
  // A CUDA graph would keep the values that it was captured with.
  derive("_late_", read_late_coefficients, {at::Tag::cudagraph_unsafe});
}

}  // namespace gems::dispatch
