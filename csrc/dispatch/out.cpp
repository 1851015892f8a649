#include "dispatch/out.h"

#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include "dispatch/tensors.h"
#include "runtime/launch.h"

namespace gems::dispatch {
namespace {

namespace functional = at::functionalization::impl;

struct Bytes {
  uint64_t begin, end;
  bool intersects(Bytes other) const { return begin < other.end && other.begin < end; }
};

Bytes storage_bytes(const at::Tensor& tensor) {
  const auto begin = reinterpret_cast<uint64_t>(tensor.storage().data());
  return {begin, begin + tensor.storage().nbytes()};
}

// From the first element to the last. Unlike ATen's overlap test, this never answers "too hard".
Bytes element_bytes(const at::Tensor& tensor) {
  const runtime::Pointer first = runtime::pointer_to(tensor);
  return {first.address, first.address + first.span * tensor.element_size()};
}

c10::ArrayRef<c10::IValue> arguments(const c10::OperatorHandle& op,
                                     const torch::jit::Stack& stack) {
  return torch::jit::last(stack, op.schema().arguments().size());
}

// The arguments, with `change` applied to each tensor among them, those in lists too.
torch::jit::Stack with_each_tensor(c10::ArrayRef<c10::IValue> arguments,
                                   c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  torch::jit::Stack changed = arguments.vec();
  for (c10::IValue& argument : changed) {
    if (argument.isTensor() && argument.toTensor().defined()) {
      argument = change(argument.toTensor());
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> list = argument.toTensorVector();
      std::transform(list.begin(), list.end(), list.begin(), change);
      argument = list;
    }
  }
  return changed;
}

// An in-place operator is named as its functional form with an underscore, and writes `self`.
bool is_in_place(const c10::OperatorHandle& op) { return op.schema().name().back() == '_'; }

at::Tensor written(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const c10::ArrayRef<c10::IValue> all = arguments(op, stack);
  return (is_in_place(op) ? all.front() : all.back()).toTensor();
}

const char* written_name(const c10::OperatorHandle& op) { return is_in_place(op) ? "self" : "out"; }

void refuse_gradients(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  const auto refuse = [&](const at::Tensor& tensor) {
    TORCH_CHECK(!(c10::GradMode::is_enabled() && tensor.requires_grad()), op.schema().name(),
                ": out= does not support automatic differentiation, but an argument of shape ",
                shape_of(tensor), " requires grad");
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), op.schema().name(),
                                ": out= does not support forward-mode differentiation");
  };
  for (const c10::IValue& argument : arguments(op, *stack)) {
    if (argument.isTensor()) {
      refuse(argument.toTensor());
    } else if (argument.isTensorList()) {
      std::ranges::for_each(argument.toTensorVector(), refuse);
    }
  }
  const at::AutoDispatchBelowAutograd below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

void advance_version(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack* stack) {
  const at::Tensor out = written(op, *stack);
  TORCH_CHECK(out.defined(), op.schema().name(), ": expected a tensor, got None for ",
              written_name(op));
  // Raised here rather than by the version counter, which would be after the write.
  TORCH_CHECK(!out.is_inference() || c10::InferenceMode::is_enabled(), op.schema().name(), ": ",
              written_name(op),
              " is an inference tensor, which cannot be written outside inference mode");
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  torch::autograd::impl::bump_version(out);
}

// The functional overload knows nothing of `out`, so the checks on it are run on meta tensors.
void check_on_meta(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const at::AutoDispatchSkipFunctionalize skip;
  const c10::impl::ExcludeDispatchKeyGuard untraced(c10::DispatchKeySet(
      {c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot, c10::DispatchKey::PreDispatch,
       c10::DispatchKey::FuncTorchDynamicLayerBackMode,
       c10::DispatchKey::FuncTorchDynamicLayerFrontMode}));
  torch::jit::Stack stack = with_each_tensor(arguments, [](const at::Tensor& tensor) {
    return at::empty_strided_symint(tensor.sym_sizes(), tensor.sym_strides(),
                                    tensor.options().device(at::kMeta));
  });
  op.callBoxed(stack);
}

// Whether `out` is not resized, and has other strides than the contiguous result.
bool keeps_layout(const at::Tensor& out, const at::Tensor& result) {
  return out.sym_sizes() == result.sym_sizes() && !out.is_contiguous();
}

void functionalize(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor out = written(op, *stack);
  bool any_functional = false;
  torch::jit::Stack unwrapped = with_each_tensor(arguments(op, *stack), [&](const at::Tensor& x) {
    if (!functional::isFunctionalTensor(x)) {
      return x;
    }
    any_functional = true;
    functional::sync(x);
    return functional::from_functional_tensor(x);
  });
  if (!functional::isFunctionalTensor(out)) {
    TORCH_CHECK(!any_functional, op.schema().name(), ": cannot write a functionalized result to ",
                written_name(op), ", which is not functionalized");
    const at::AutoDispatchSkipFunctionalize skip;
    op.callBoxed(stack);
    return;
  }
  check_on_meta(op, unwrapped);
  auto [name, overload] = op.operator_name();
  if (is_in_place(op)) {
    name.pop_back();
  } else {
    unwrapped.pop_back();
    overload.resize(overload == "out" ? 0 : overload.rfind("_out"));
  }
  at::Tensor result;
  {
    const at::AutoDispatchSkipFunctionalize skip;
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(name.c_str(), overload.c_str())
        .callBoxed(unwrapped);
    result = unwrapped.back().toTensor();
    const at::Tensor old = functional::from_functional_tensor(out);
    if (keeps_layout(old, result)) {
      result = at::copy(old, result);
    }
  }
  functional::replace_(out, result);  // also casts to out's dtype
  functional::commit_update(out);
  functional::sync(out);
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(out);
}

void add_kernel(torch::Library& library, const std::string& name, c10::DispatchKey key,
                torch::CppFunction kernel) {
  library.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
}

}  // namespace

void check_out(const char* op, const at::Tensor& out, const Result& result, bool casts) {
  if (casts) {
    TORCH_CHECK(c10::canCast(result.dtype, out.scalar_type()), op, ": the result's dtype ",
                result.dtype, " cannot be cast to ", out.scalar_type(),
                ", in which it is to be stored");
  } else {
    TORCH_CHECK(result.dtype == out.scalar_type(), op, ": expected out of dtype ", result.dtype,
                ", got ", out.scalar_type());
  }
  TORCH_CHECK(out.is_meta() || out.sym_sizes() != c10::SymIntArrayRef(result.sizes) ||
                  at::has_internal_overlap(out) != at::MemOverlap::Yes,
              op, ": out's elements overlap one another, with strides ",
              shape_of(out.sym_strides()));
}

bool writes_directly(const at::Tensor& out, const Result& result,
                     c10::ArrayRef<const at::Tensor*> inputs) {
  if (out.scalar_type() != result.dtype || out.is_conj() || out.is_neg()) {
    return false;
  }
  // Resizing may change an input's shape or move its storage, and spreads over that storage.
  const bool resized = out.sym_sizes() != c10::SymIntArrayRef(result.sizes);
  const auto bytes = resized ? storage_bytes : element_bytes;
  return std::none_of(inputs.begin(), inputs.end(), [&](const at::Tensor* input) {
    return input && (input->is_same(out) || bytes(*input).intersects(bytes(out)));
  });
}

void resize_out(const at::Tensor& out, const Result& result) {
  at::native::resize_output_symint(out, result.sizes);
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

void register_write_kernels(torch::Library& library, const std::string& overload) {
  add_kernel(library, overload, c10::DispatchKey::ADInplaceOrView,
             torch::CppFunction::makeFromBoxedFunction<&advance_version>());
  add_kernel(library, overload, c10::DispatchKey::Functionalize,
             torch::CppFunction::makeFromBoxedFunction<&functionalize>());
}

void register_out_kernels(torch::Library& library, const std::string& overload) {
  register_write_kernels(library, overload);
  add_kernel(library, overload, c10::DispatchKey::Autograd,
             torch::CppFunction::makeFromBoxedFunction<&refuse_gradients>());
}

}  // namespace gems::dispatch
