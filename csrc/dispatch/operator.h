// The functional and `.out` kernels of an operator with one result, from a description of it:
//
//   struct Op {
//     static constexpr const char* name = "gems::op";
//     static constexpr bool casts_to_out = ...;   // may out have another dtype?
//     static constexpr bool updates_self = true;  // optional: may out be the first input?
//     static ScalarType stored_as(dtype, out, args...);  // optional: `run` can round to this
//     static Result check(args...);               // sizes may be symbolic
//     static void run(target, out, args...);      // our kernels; out is not empty
//     static at::Tensor on_aten(args...);         // where there is no target
//   };
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "dispatch/log.h"
#include "dispatch/out.h"
#include "dispatch/tensors.h"
#include "runtime/target.h"

namespace gems::dispatch {

// Slow, so callers keep what it returns.
template <class Signature>
auto find(const char* name, const char* overload = "") {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).typed<Signature>();
}

// One kernel serves all three: it stops after the checks and the allocation on Meta.
template <class Kernel>
void register_backends(torch::Library& library, const std::string& name, Kernel kernel) {
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::Meta}) {
    library.impl(name.c_str(), torch::dispatch(key, Kernel(kernel)));
  }
}

// Passes conjugate or negative views to the kernels, where the dispatcher would copy them.
inline void take_views(torch::Library& library, std::initializer_list<const char*> overloads,
                       std::initializer_list<c10::DispatchKey> keys) {
  for (const char* overload : overloads) {
    for (const c10::DispatchKey key : keys) {
      library.impl(overload, key, torch::CppFunction::makeFallthrough());
    }
  }
}

// The caller's autocast has had its say by the time that a backend kernel calls ATen.
struct WithoutAutocast : c10::impl::ExcludeDispatchKeyGuard {
  WithoutAutocast() : ExcludeDispatchKeyGuard(c10::autocast_dispatch_keyset) {}
};

template <class Op, class Signature = decltype(Op::on_aten)>
class Operator;

template <class Op, class... Args>
class Operator<Op, at::Tensor(Args...)> {
 public:
  static const auto& handle() {
    static const auto found = find<at::Tensor(Args...)>(Op::name);
    return found;
  }

  // Through the dispatcher, as a user's call.
  static at::Tensor call(Args... args) { return handle().call(args...); }
  static at::Tensor& call_out(at::Tensor& out, Args... args) {
    static const auto found = find<at::Tensor&(Args..., at::Tensor&)>(Op::name, "out");
    return found.call(args..., out);
  }

  // For the Autograd kernel: the rest of the call.
  static at::Tensor below_autograd(c10::DispatchKeySet keys, Args... args) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return handle().redispatch(keys & c10::after_autograd_keyset, args...);
  }

  // Registers both overloads for CPU, CUDA and Meta, and what else `.out` needs.
  static void register_kernels(torch::Library& library) {
    register_backends(library, Op::name, TORCH_FN(functional));
    register_backends(library, std::string(Op::name) + ".out", TORCH_FN(into));
    register_out_kernels(library, Op::name);
  }

  // The backend kernels.
  static at::Tensor functional(Args... args) {
    const c10::Device device = common_device(Op::name, tensors_among(args...));
    const Result result = Op::check(args...);
    if (device.is_meta()) {
      return allocate(result.sizes, result.dtype, device);
    }
    const LoggedCall logged(Op::name, args...);
    const c10::DeviceGuard guard(device);
    const auto target = runtime::find_target(Op::name, device);
    return on_behalf_of(Op::name, [&] { return compute(target, device, result, args...); });
  }

  static at::Tensor& into(Args... args, at::Tensor& out) {
    const c10::Device device = common_device(Op::name, tensors_among(args..., out));
    const Result result = Op::check(args...);
    check_out(Op::name, out, result, Op::casts_to_out);
    if (device.is_meta()) {
      resize_out(out, result);
      return out;
    }
    const LoggedCall logged(Op::name, args..., out);
    const c10::DeviceGuard guard(device);
    const auto target = runtime::find_target(Op::name, device);
    on_behalf_of(Op::name, [&] { write(target, out, result, args...); });
    return out;
  }

 private:
  static at::Tensor compute(const std::optional<runtime::Target>& target, c10::Device device,
                            const Result& result, Args... args) {
    if (!target) {
      const WithoutAutocast guard;
      // Contiguous, as the Meta kernel promises to compilers.
      return Op::on_aten(args...).contiguous();
    }
    at::Tensor out = allocate(result.sizes, result.dtype, device);
    if (out.numel() > 0) {
      Op::run(target->for_a_new_result(), out, args...);
    }
    return out;
  }

  static void write(const std::optional<runtime::Target>& target, const at::Tensor& out,
                    const Result& result, Args... args) {
    auto inputs = tensors_among(args...);
    if constexpr (requires { Op::updates_self; }) {
      const bool fits = out.sym_sizes() == c10::SymIntArrayRef(result.sizes);
      inputs[0] = fits && is_same_view(out, *inputs[0]) ? nullptr : inputs[0];
    }
    Result stored = result;
    if constexpr (requires { Op::stored_as; }) {
      stored.dtype = Op::stored_as(result.dtype, out, args...);
    }
    if (!target || !writes_directly(out, stored, inputs)) {
      const at::Tensor staged = compute(target, out.device(), result, args...);
      resize_out(out, result);
      out.copy_(staged);
      return;
    }
    resize_out(out, result);
    if (out.numel() > 0) {
      out.mutable_data_ptr();  // a copy-on-write tensor takes its own memory first
      Op::run(*target, out, args...);
    }
  }
};

}  // namespace gems::dispatch
