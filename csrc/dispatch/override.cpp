#include "dispatch/override.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace gems::dispatch {

bool is_on_a_gpu(const at::Tensor& tensor) {
  return tensor.is_cuda() || (tensor.is_cpu() && runtime::emulated_target());
}

const char* why_not_plain(c10::ArrayRef<const at::Tensor*> tensors) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain =
      c10::DispatchKeySet({Key::Dense, Key::AutogradFunctionality, Key::ADInplaceOrView,
                           Key::Conjugate, Key::Negative}) |
      c10::autocast_dispatch_keyset;
  // A tracer would record gems' operator, and its cache hand that to processes without gems.
  if (c10::impl::dispatch_mode_enabled()) {
    return "ATen: a dispatch mode is active, as in torch.compile";
  }
  for (const at::Tensor* tensor : tensors) {
    if ((tensor->key_set() - kPlain).highestFunctionalityKey() != Key::Undefined) {
      return "ATen: a sparse, named, subclass or torch.func tensor";
    }
    if (tensor->device() != tensors.front()->device()) {
      return "ATen: tensors on two devices";
    }
  }
  return nullptr;
}

}  // namespace gems::dispatch
