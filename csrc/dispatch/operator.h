// An operator's CPU, CUDA and Meta kernels, from a description of it. They find the device, check,
// log, guard the device and find the target, in that order.
//
//   struct Op {
//     static constexpr const char* name = "gems::op";
//     static Result check(args...);  // or a ResultPair or Results; sizes may be symbolic
//     static R on_aten(args...);     // where there is no target; its type is the operator's
//     static constexpr const char* overload = "dtype";  // optional; its out= form is "dtype_out"
//   };
//
// With an `.out` overload, it also has:
//
//     static void run(target, out, args...);      // our kernels; out is not empty
//     static constexpr bool casts_to_out = ...;   // may out have another dtype?
//     static constexpr bool updates_self = true;  // optional: may out be the first input?
//     static ScalarType stored_as(dtype, out, args...);  // optional: `run` can round to this
//
// Without one, it allocates its own results, of which there may be several:
//
//     static R compute(target, checked, args...);  // our kernels; `checked` is from `check`
//     static R on_meta(checked, args...);          // optional: for results that are not dense
//     static auto tensors_read(args...);           // optional: where some give only a shape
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

// For the calls of other operators within a backend kernel.
struct Within {
  dispatch::WithoutAutocast without_autocast;
  at::AutoDispatchBelowADInplaceOrView below;
};

template <class Op, class Signature = decltype(Op::on_aten)>
class Operator;

template <class Op, class R, class... Args>
class Operator<Op, R(Args...)> {
  static constexpr bool kHasOut = requires { Op::run; };

  static std::string overload() {
    if constexpr (requires { Op::overload; }) {
      return Op::overload;
    } else {
      return "";
    }
  }
  static std::string out_overload() { return overload().empty() ? "out" : overload() + "_out"; }

 public:
  static std::string functional_name() {
    return c10::toString(c10::OperatorName(Op::name, overload()));
  }

  static const auto& handle() {
    static const auto found = find<R(Args...)>(Op::name, overload().c_str());
    return found;
  }

  // Through the dispatcher, as a user's call.
  static R call(Args... args) { return handle().call(args...); }
  static at::Tensor& call_out(at::Tensor& out, Args... args) {
    static const auto found =
        find<at::Tensor&(Args..., at::Tensor&)>(Op::name, out_overload().c_str());
    return found.call(args..., out);
  }

  // For the Autograd kernel: the rest of the call.
  static R below_autograd(c10::DispatchKeySet keys, Args... args) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return handle().redispatch(keys & c10::after_autograd_keyset, args...);
  }

  // Registers each overload for CPU, CUDA and Meta, and what else `.out` needs.
  static void register_kernels(torch::Library& library) {
    register_backends(library, functional_name(), TORCH_FN(functional));
    if constexpr (kHasOut) {
      const std::string name = c10::str(Op::name, ".", out_overload());
      register_backends(library, name, TORCH_FN(into));
      register_out_kernels(library, name);
    }
  }

  // The backend kernels.
  static R functional(Args... args) {
    const c10::Device device = common_device(Op::name, tensors_read(args...));
    const auto result = Op::check(args...);
    if (device.is_meta()) {
      if constexpr (requires { Op::on_meta; }) {
        return Op::on_meta(result, args...);
      } else {
        return allocate(result, device);
      }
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
  static auto tensors_read(Args... args) {
    if constexpr (requires { Op::tensors_read; }) {
      return Op::tensors_read(args...);
    } else {
      return tensors_among(args...);
    }
  }

  template <class Checked>
  static R compute(const std::optional<runtime::Target>& target, c10::Device device,
                   const Checked& result, Args... args) {
    if (!target) {
      const WithoutAutocast guard;
      if constexpr (kHasOut) {
        return Op::on_aten(args...).contiguous();  // as the Meta kernel promises to compilers
      } else {
        return Op::on_aten(args...);
      }
    }
    if constexpr (kHasOut) {
      at::Tensor out = allocate(result, device);
      if (out.numel() > 0) {
        Op::run(target->for_a_new_result(), out, args...);
      }
      return out;
    } else {
      return Op::compute(target->for_a_new_result(), result, args...);
    }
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
