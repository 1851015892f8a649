#include "control/table.h"

#include <torch/library.h>

#include "dispatch/enable.h"
#include "gems/gems.h"
#include "runtime/build_info.h"
#include "runtime/plan.h"
#include "runtime/profile.h"
#include "runtime/trace.h"

namespace gems::control {
namespace {

const runtime::Gpu& gpu(int device_index) {
  return runtime::gpu(static_cast<c10::DeviceIndex>(device_index));
}

runtime::Target target(int device_index) {
  const auto index = static_cast<c10::DeviceIndex>(device_index);
  const auto found = runtime::find_target("gems", {index < 0 ? c10::kCPU : c10::kCUDA, index});
  TORCH_CHECK(found, "gems: this build does not serve device ", device_index);
  return *found;
}

int64_t occupancy(const std::string& symbol, int device_index) {
  const auto& target = gpu(device_index).target;
  const runtime::Program& program = runtime::program_named(symbol);
  TORCH_CHECK(target && program.cubin_for(target->arch), "gems: ", symbol,
              " does not run on cuda:", device_index);
  return runtime::occupancy(*target, program);
}

constexpr Table kTable{
    .set_hook = runtime::set_hook,
    .force = runtime::force,
    .force_candidate = runtime::force_candidate,
    .force_profile = runtime::force_profile,
    .list_candidates = runtime::list_candidates,
    .rehearse = runtime::rehearse,
    .switches = dispatch::switch_names,
    .symbols = runtime::symbols,
    .min_driver = runtime::min_driver,
    .archs = [] { return kernels::built_archs().vec(); },
    .triton_version = kernels::triton_version,
    .occupancy = occupancy,
    .profile = [](int index) { return target(index).profile->record(); },
    .arch = [](int index) { return target(index).arch; },
    .why_unserved = [](int index) { return gpu(index).why_unserved; },
    .preload = [](int index) { preload({c10::kCUDA, static_cast<c10::DeviceIndex>(index)}); },
};

}  // namespace

// Each operator adds itself to this library, with TORCH_LIBRARY_FRAGMENT.
TORCH_LIBRARY(gems, library) {
  library.def("_control() -> int", [] { return reinterpret_cast<int64_t>(&kTable); });
}

}  // namespace gems::control
