// Autocast, for operators that run in the lower precision, as matrix products do.
#pragma once

#include <ATen/autocast_mode.h>

#include "dispatch/operator.h"

namespace gems::dispatch {

// Makes autocast leave tensors of `like`'s dtype as they are, in a gradient that is composed of
// matrix products. Turning it off would not last: vmap restores the dispatch keys on the way down.
class KeepDtype {
 public:
  explicit KeepDtype(const at::Tensor& like)
      : device_(like.is_cuda() ? at::kCUDA : at::kCPU),
        found_(at::autocast::get_autocast_dtype(device_)) {
    at::autocast::set_autocast_dtype(device_, like.scalar_type());
  }
  KeepDtype(const KeepDtype&) = delete;
  ~KeepDtype() { at::autocast::set_autocast_dtype(device_, found_); }

 private:
  c10::DeviceType device_;
  at::ScalarType found_;
};

// For an Autocast kernel: turns autocast off, and casts arguments as it would.
template <c10::DeviceType kDevice>
class BelowAutocast {
 public:
  auto cast(const auto& argument) const {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), argument, kDevice);
  }

 private:
  c10::impl::ExcludeDispatchKeyGuard guard_{
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice)};
};

template <class Op, c10::DeviceType kDevice, class Signature = decltype(Op::on_aten)>
struct Autocast;

template <class Op, c10::DeviceType kDevice, class... Args>
struct Autocast<Op, kDevice, at::Tensor(Args...)> {
  static at::Tensor call(Args... args) {
    const BelowAutocast<kDevice> below;
    return Operator<Op>::call(below.cast(args)...);
  }
};

template <class Op, c10::DeviceType... kDevices>
void register_autocast(torch::Library& library) {
  (library.impl(Op::name, at::autocast::get_autocast_dispatch_key_from_device_type(kDevices),
                &Autocast<Op, kDevices>::call),
   ...);
}

}  // namespace gems::dispatch
