#include "runtime/hooks.h"

#include <c10/util/Exception.h>

#include <memory>
#include <mutex>

#include "runtime/build_info.h"

namespace gems::runtime {
namespace {

std::atomic<const Program*> forced{nullptr};
std::atomic<int> forced_per_sm{0};

std::atomic<bool> hooked{false};  // spares ordinary launches the lock
std::mutex hook_mutex;
std::optional<Target> emulated;  // under the same lock

// Never destroyed: the hook may hold Python objects, and Python may be gone by then.
std::shared_ptr<Hook>& hook_slot() {
  static auto& slot = *new std::shared_ptr<Hook>;
  return slot;
}

std::shared_ptr<Hook> current_hook() {
  const std::lock_guard lock(hook_mutex);
  return hook_slot();
}

}  // namespace

void set_hook(Hook hook, int multiprocessors, int arch, int shared_bytes, int warps, int programs) {
  const c10::ArrayRef<int> built = kernels::built_archs();
  TORCH_CHECK(multiprocessors <= 0 || std::find(built.begin(), built.end(), arch) != built.end(),
              "gems: cannot stand in for sm_", arch, ", which was not built");
  auto replacement = hook ? std::make_shared<Hook>(std::move(hook)) : nullptr;
  const std::lock_guard lock(hook_mutex);
  hooked = replacement != nullptr;
  emulated.reset();
  if (replacement && multiprocessors > 0) {
    constexpr int kRegisters = 64 << 10, kReserved = 1 << 10;  // on every GPU that gems serves
    const Capacity each{warps, programs, kRegisters, shared_bytes + kReserved, kReserved};
    emulated = {c10::kCPU, arch, multiprocessors, shared_bytes, each};
  }
  hook_slot().swap(replacement);
}

std::optional<Target> emulated_target() {
  if (!hooked) {
    return std::nullopt;
  }
  const std::lock_guard lock(hook_mutex);
  return emulated;
}

bool run_hook(const Target& target, c10::function_ref<Launch()> launch) {
  if (C10_LIKELY(!hooked && target.device.is_cuda())) {
    return false;
  }
  const auto hook = current_hook();
  TORCH_CHECK(hook || target.device.is_cuda(), "gems: the launch hook was removed during a call");
  if (hook) {
    (*hook)(launch());
  }
  return !target.device.is_cuda();
}

void force(const std::string& symbol, int programs_per_sm) {
  forced = symbol.empty() ? nullptr : &program_named(symbol);
  forced_per_sm = programs_per_sm;
}

const Program* forced_program() { return forced; }

int forced_programs_per_sm() { return forced_per_sm; }

}  // namespace gems::runtime
