#include "control/table.h"

#include <torch/library.h>

#include "dispatch/enable.h"
#include "gems/gems.h"
#include "runtime/build_info.h"
#include "runtime/plan.h"
#include "runtime/trace.h"

namespace gems::control {
namespace {

const runtime::Gpu& gpu(int device_index) {
  return runtime::gpu(static_cast<c10::DeviceIndex>(device_index));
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
    .rehearse = runtime::rehearse,
    .switches = dispatch::switch_names,
    .symbols = runtime::symbols,
    .min_driver = runtime::min_driver,
    .archs = [] { return kernels::built_archs().vec(); },
    .triton_version = kernels::triton_version,
    .occupancy = occupancy,
    .why_unserved = [](int index) { return gpu(index).why_unserved; },
    .preload = [](int index) { preload({c10::kCUDA, static_cast<c10::DeviceIndex>(index)}); },
};

}  // namespace

// Each operator adds itself to this library, with TORCH_LIBRARY_FRAGMENT.
TORCH_LIBRARY(gems, library) {
  library.def("_control() -> int", [] { return reinterpret_cast<int64_t>(&kTable); });
}

}  // namespace gems::control
