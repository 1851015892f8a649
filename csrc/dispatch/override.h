// The kernels that gems::enable puts in the place of ATen's. A Form describes one overload:
//
//   struct Form {
//     using Signature = ...;
//     static void check(args...);   // throws where gems would
//     static auto call(args...);    // through the dispatcher, if ATen's operator is composite
//     static auto backend(args...); // otherwise gems' backend kernel: ATen has done the rest
//     static const char* why_aten(target, args...);  // null, unless ATen is priced lower
//     static const char* why_always_aten(args...);   // optional: a quick look, before the checks
//   };
//
// Whatever gems refuses goes to ATen, which may accept it, and otherwise raises its own error.
#pragma once

#include <ATen/core/boxing/impl/boxing.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "dispatch/autograd.h"
#include "dispatch/enable.h"
#include "dispatch/operator.h"
#include "dispatch/replaced.h"
#include "runtime/hooks.h"
#include "runtime/trace.h"

namespace gems::dispatch {

// Or on a test's stand-in for one.
bool is_on_a_gpu(const at::Tensor& tensor);

// Why a call on these tensors stays with ATen whatever their sizes, or null.
const char* why_not_plain(c10::ArrayRef<const at::Tensor*> tensors);

template <class Form, class... Args>
const char* at_a_glance(const Args&... args) {
  if constexpr (requires { Form::why_always_aten; }) {
    return Form::why_always_aten(args...);
  } else {
    return nullptr;
  }
}

// `kComposite` is ATen's kernel, where that is a composite one.
template <class Form, auto kComposite = nullptr, class Signature = typename Form::Signature>
class Override;

template <class Form, auto kComposite, class R, class... Args>
class Override<Form, kComposite, R(Args...)> {
 public:
  static constexpr bool kIsComposite = !std::is_null_pointer_v<decltype(kComposite)>;
  using Kernel = R(Args...);

  // Makes ATen's `overload` follow the switch named `op`.
  static void add(const char* op, const char* overload)
    requires kIsComposite
  {
    follow(op, overload);
  }

  // The same for one with backend kernels. `on_cpu` is ATen's own, such as at::cpu::bmm.
  static void add(const char* op, const char* overload, Kernel* on_cpu)
    requires(!kIsComposite)
  {
    on_cpu_ = on_cpu;
    follow(op, overload);
  }

 private:
  static void follow(const char* op, const char* overload) {
    name_ = overload;
    on_ = &add_to_switch(op, install);
  }

  // Kernels are registered unboxed, as ATen's are. The dispatcher does not lock its table, so a
  // thread that reads an entry as it changes must find an unboxed kernel before and after.
  static void install(torch::Library& aten, c10::DeviceType device) {
    if constexpr (kIsComposite) {
      // Under the composite key itself, which serves autograd too. A kernel under CUDA's key would
      // stop torch.compile from decomposing the operator in inference mode, even once disabled.
      if (static bool installed = false; !std::exchange(installed, true)) {
        aten.impl(name_, c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(composite));
      }
    } else if (device == c10::kCUDA) {
      replace<c10::DispatchKey::CUDA>(aten);
    } else {
      replace<c10::DispatchKey::CPU>(aten);
    }
  }

  template <c10::DispatchKey kKey>
  static void replace(torch::Library& aten) {
    const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(name_)).value();
    // A CPU-only torch has none to replace.
    if (!replaced_<kKey> && op.hasComputedKernelForDispatchKey(kKey)) {
      replaced_<kKey> = new ReplacedKernel(op, kKey);
      aten.impl(name_, kKey, TORCH_FN(backend<kKey>));
    }
  }

  static R composite(Args... args) { return route(Form::call, kComposite, args...); }

  template <c10::DispatchKey kKey>
  static R backend(c10::DispatchKeySet keys, Args... args) {
    const auto replaced = [keys](Args... all) -> R {
      torch::jit::Stack stack = c10::impl::boxArgs<Args...>(all...);
      if (!replaced_<kKey>->try_call(keys, stack)) {
        static void* const own = atens_own_kernel(reinterpret_cast<void*>(on_cpu_), kKey);
        return reinterpret_cast<Kernel*>(own)(all...);
      }
      if constexpr (std::is_reference_v<R>) {
        return std::get<at::Tensor&>(std::tuple<Args...>(all...));
      } else {
        return std::move(stack.back()).toTensor();
      }
    };
    return route(Form::backend, replaced, args...);
  }

  template <class Ours, class Theirs>
  static R route(Ours ours, Theirs theirs, Args... args) {
    const at::Tensor& first = std::get<0>(std::tie(args...));
    if (!on_->load(std::memory_order_relaxed) || !is_on_a_gpu(first) || Unrouted::holds()) {
      return theirs(args...);
    }
    const LoggedCall logged(name_, args...);
    return takes(first, args...) ? ours(args...) : theirs(args...);
  }

  static bool takes(const at::Tensor& first, Args... args) {
    const auto unless = [](const char* reason) {
      if (reason) {
        runtime::note_hand_over(reason);
      }
      return !reason;
    };
    if (!unless(why_not_plain(tensors_among(args...))) || !unless(at_a_glance<Form>(args...))) {
      return false;
    }
    try {
      Form::check(args...);
    } catch (const c10::Error& error) {
      return unless(("ATen: " + error.msg()).c_str());
    }
    const auto target = runtime::find_target(name_, first.device());
    return target && unless(Form::why_aten(target->beside_aten(), args...));
  }

  static inline const char* name_;
  static inline const std::atomic<bool>* on_;
  static inline Kernel* on_cpu_;
  template <c10::DispatchKey>
  static inline ReplacedKernel* replaced_;
};

// The two Forms of an operator that operator.h describes. It may have a `why_aten`, and
// where ATen's is composite it has `routed`, the functional form's `call`.
template <class Op, class Signature = decltype(Op::on_aten)>
struct Forms;

template <class Op, class... Args>
struct Forms<Op, at::Tensor(Args...)> {
  struct Functional {
    using Signature = at::Tensor(Args...);
    static constexpr auto check = Op::check;
    static at::Tensor call(Args... args) { return Op::routed(args...); }
    static constexpr auto backend = Operator<Op>::functional;
    static const char* why_always_aten(Args... args) { return at_a_glance<Op>(args...); }
    static const char* why_aten(const runtime::Target& target, Args... args) {
      if constexpr (requires { Op::why_aten; }) {
        return Op::why_aten(target, args...);
      } else {
        return nullptr;
      }
    }
  };

  struct Out {
    using Signature = at::Tensor&(Args..., at::Tensor&);
    static void check(Args... args, const at::Tensor& out) {
      check_out(Op::name, out, Op::check(args...), Op::casts_to_out);
      for (const at::Tensor* tensor : tensors_among(args..., out)) {
        TORCH_CHECK(!needs_grad(*tensor) && !tangent(*tensor).defined(),
                    "out= does not support differentiation");
      }
      TORCH_CHECK(!out.is_inference() || c10::InferenceMode::is_enabled(),
                  "out is an inference tensor");
    }
    static at::Tensor& call(Args... args, at::Tensor& out) {
      return Operator<Op>::call_out(out, args...);
    }
    static constexpr auto backend = Operator<Op>::into;
    static const char* why_always_aten(Args... args, const at::Tensor&) {
      return at_a_glance<Op>(args...);
    }
    static const char* why_aten(const runtime::Target& target, Args... args, const at::Tensor&) {
      return Functional::why_aten(target, args...);
    }
  };
};

template <class Op, auto kComposite = nullptr>
using OverrideFunctional = Override<typename Forms<Op>::Functional, kComposite>;
template <class Op, auto kComposite = nullptr>
using OverrideOut = Override<typename Forms<Op>::Out, kComposite>;

}  // namespace gems::dispatch
