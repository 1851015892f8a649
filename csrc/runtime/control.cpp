#include "runtime/control.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "gems/gems.h"
#include "runtime/plan.h"
#include "runtime/switches.h"

namespace gems {
namespace {

std::atomic<const runtime::Program*> forced{nullptr};
std::atomic<int> forced_per_sm{0};

// One variable, so that a launch looks up its thread's once.
thread_local struct {
  std::vector<control::Launch>* rehearsal = nullptr;
  std::vector<std::string>* journal = nullptr;
} listeners;

std::atomic<bool> hooked{false};  // spares ordinary launches the lock
std::mutex hook_mutex;
std::optional<runtime::Target> emulated;  // under the same lock

// Never destroyed: the hook may hold Python objects, and Python may be gone by then.
std::shared_ptr<control::Hook>& hook_slot() {
  static auto& slot = *new std::shared_ptr<control::Hook>;
  return slot;
}

std::shared_ptr<control::Hook> current_hook() {
  const std::lock_guard lock(hook_mutex);
  return hook_slot();
}

const runtime::Program& program_named(const std::string& symbol) {
  const std::vector<const runtime::Program*> programs = kernels::all_programs();
  const auto found = std::ranges::find(programs, symbol, &runtime::Program::symbol);
  TORCH_CHECK(found != programs.end(), "gems: no variant is named ", symbol);
  return **found;
}

}  // namespace

namespace control {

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
    const runtime::Capacity each{warps, programs, kRegisters, shared_bytes + kReserved, kReserved};
    emulated = {c10::kCPU, arch, multiprocessors, shared_bytes, each};
  }
  hook_slot().swap(replacement);
}

void force(const std::string& symbol, int programs_per_sm) {
  forced = symbol.empty() ? nullptr : &program_named(symbol);
  forced_per_sm = programs_per_sm;
}

std::vector<Launch> rehearse(const std::function<void()>& call) {
  std::vector<Launch> launches;
  auto* outer = std::exchange(listeners.rehearsal, &launches);
  const auto restore = c10::make_scope_exit([outer] { listeners.rehearsal = outer; });
  call();
  return launches;
}

std::vector<std::string> symbols(int arch) {
  std::vector<std::string> names;
  for (const runtime::Program* program : kernels::all_programs()) {
    if (arch == 0 || program->cubin_for(arch)) {
      names.emplace_back(program->symbol);
    }
  }
  return names;
}

std::vector<int> archs() { return kernels::built_archs().vec(); }

std::string triton_version() { return kernels::triton_version(); }

int min_driver() {
  int newest = 0;
  for (const runtime::Program* program : kernels::all_programs()) {
    for (const runtime::Cubin& cubin : program->cubins) {
      newest = std::max(newest, cubin.min_driver);
    }
  }
  return newest;
}

int64_t occupancy(const std::string& symbol, int device_index) {
  const auto& target = runtime::gpu(static_cast<c10::DeviceIndex>(device_index)).target;
  const runtime::Program& program = program_named(symbol);
  TORCH_CHECK(target && program.cubin_for(target->arch), "gems: ", symbol,
              " does not run on cuda:", device_index);
  return runtime::resident(*target, program);
}

std::string why_unserved(int device_index) {
  return runtime::gpu(static_cast<c10::DeviceIndex>(device_index)).why_unserved;
}

void preload(int device_index) {
  gems::preload({c10::kCUDA, static_cast<c10::DeviceIndex>(device_index)});
}

TORCH_LIBRARY_FRAGMENT(gems, library) {
  library.def("_control() -> int", [] {
    static constexpr Table table{set_hook,  force,        rehearse,       switches,
                                 symbols,   archs,        triton_version, min_driver,
                                 occupancy, why_unserved, preload};
    return reinterpret_cast<int64_t>(&table);
  });
}

}  // namespace control

namespace runtime {

std::optional<Target> emulated_target() {
  if (!hooked) {
    return std::nullopt;
  }
  const std::lock_guard lock(hook_mutex);
  return emulated;
}

const Program* forced_program() { return forced; }

int forced_programs_per_sm() { return forced_per_sm; }

bool keep_journal(std::vector<std::string>* steps) {
  if (steps && (listeners.rehearsal || listeners.journal)) {
    return false;
  }
  listeners.journal = steps;
  return true;
}

bool note_hand_over(std::string_view account) {
  const auto [rehearsal, journal] = listeners;
  if (rehearsal) {
    rehearsal->push_back({std::string(account), {0, 0}, {}});
  } else if (journal) {
    journal->emplace_back(account);
  }
  return rehearsal != nullptr;
}

bool intercept(const Target& target, const Program& program, std::array<Index, 2> grid,
               const void* args, size_t bytes) {
  const auto [rehearsal, journal] = listeners;
  if (journal) {
    journal->emplace_back(program.symbol);
  }
  if (C10_LIKELY(!rehearsal && !hooked && target.device.is_cuda())) {
    return false;
  }
  control::Launch launch{program.symbol, grid, std::vector<int64_t>(bytes / sizeof(int64_t))};
  std::memcpy(launch.words.data(), args, bytes);
  if (rehearsal) {
    rehearsal->push_back(std::move(launch));
    return true;
  }
  const auto hook = current_hook();
  TORCH_CHECK(hook || target.device.is_cuda(), "gems: the launch hook was removed during a call");
  if (hook) {
    (*hook)(launch);
  }
  return !target.device.is_cuda();
}

}  // namespace runtime
}  // namespace gems
