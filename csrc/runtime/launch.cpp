#include "runtime/launch.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/SmallVector.h>

#include <cstring>
#include <mutex>

#include "runtime/driver.h"
#include "runtime/trace.h"

namespace gems::runtime {
namespace {

constexpr size_t kMaxDescriptors = 4;
constexpr int kScratchPointers = 2;  // Triton's hidden parameters; the build checks they are unused
// Older drivers cannot capture a dependent launch into a CUDA graph.
constexpr int kFirstDriverWithDependentLaunch = 12030;

// A thread that has made no CUDA runtime call has no context, and the driver does not supply one.
void enter_context(const Driver& api, CUdevice device) {
  CUdevice current;
  if (C10_LIKELY(api.get_context_device(&current) == CUDA_SUCCESS && current == device)) {
    return;
  }
  CUcontext primary;
  api.check(api.retain_primary_context(&primary, device), "get the GPU's context");
  api.check(api.set_current_context(primary), "enter the GPU's context");
}

CUkernel load(const Driver& api, const Program& program, const Cubin& cubin, CUdevice device) {
  // Devices past the 64th have no bit, and repeat the set-up on each launch.
  const uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
  if (C10_LIKELY(cubin.ready_devices & bit)) {
    return static_cast<CUkernel>(cubin.kernel.load());
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto kernel = static_cast<CUkernel>(cubin.kernel.load());
  if (!kernel) {
    CUlibrary library;
    api.check(api.load_library(&library, cubin.image, nullptr, nullptr, 0, nullptr, nullptr, 0),
              "load", program.symbol);
    api.check(api.get_kernel(&kernel, library, program.symbol), "find", program.symbol);
    cubin.kernel = kernel;
  }
  api.check(api.set_kernel_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     cubin.shared_bytes, kernel, device),
            "reserve shared memory for", program.symbol);
  cubin.ready_devices |= bit;
  return kernel;
}

CUtensorMapDataType map_type(const Box& box, cuuint32_t element_bytes) {
  if (box.rounds_to_tf32) {
    return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  }
  TORCH_INTERNAL_ASSERT(element_bytes == 2 || element_bytes == 4);
  return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

void encode(const Driver& api, const Descriptor& tensor, const Box& box, CUtensorMap& map) {
  const auto bytes = static_cast<cuuint32_t>(c10::elementSize(tensor.data.dtype));
  const auto wide = [](Index value) { return static_cast<cuuint64_t>(value); };
  // The driver lists dimensions innermost first.
  const std::array sizes = {wide(tensor.sizes[2]), wide(tensor.sizes[1]), wide(tensor.sizes[0])};
  const std::array strides = {wide(tensor.strides[1]) * bytes, wide(tensor.strides[0]) * bytes};
  // A row of the box is at most the swizzle's width; the kernel issues a copy for each such strip.
  const cuuint32_t strip = box.swizzle ? (16u << box.swizzle) / bytes : box.sizes[2];
  const std::array<cuuint32_t, 3> tile = {std::min(box.sizes[2], strip), box.sizes[1],
                                          box.sizes[0]};
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  api.check(
      api.encode_tensor_map(
          &map, map_type(box, bytes), sizes.size(), reinterpret_cast<void*>(tensor.data.address),
          sizes.data(), strides.data(), tile.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          static_cast<CUtensorMapSwizzle>(box.swizzle), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "encode a TMA descriptor");
}

}  // namespace

Pointer pointer_to(const at::TensorBase& tensor) {
  if (!tensor.defined() || tensor.numel() == 0) {
    return {};
  }
  Index span = 1;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    span += (tensor.size(d) - 1) * tensor.stride(d);
  }
  return {reinterpret_cast<uint64_t>(tensor.const_data_ptr()), span, tensor.scalar_type()};
}

void load_all(const Target& target) {
  const Driver& api = driver();
  enter_context(api, target.device.index());
  for (const Program* program : kernels::all_programs()) {
    if (const Cubin* cubin = program->cubin_for(target.arch)) {
      // Until it is asked for the function, the driver leaves a kernel out of the GPU's memory.
      CUfunction function;
      api.check(api.get_function(&function, load(api, *program, *cubin, target.device.index())),
                "load", program->symbol);
    }
  }
}

void launch_program(const Target& target, const Program& program, Grid grid, const void* args,
                    size_t bytes) {
  TORCH_CHECK(grid[0] <= kMaxGrid[0] && grid[1] <= kMaxGrid[1], program.symbol,
              ": the tensors are too large for one grid, needing ", grid[0], " by ", grid[1]);
  const auto record = [&] {
    Launch launch{program.symbol, grid, std::vector<int64_t>(bytes / sizeof(int64_t))};
    std::memcpy(launch.words.data(), args, bytes);
    return launch;
  };
  if (note_launch(program.symbol, record) || run_hook(target, record)) {
    return;
  }
  const Driver& api = driver();
  const Cubin& cubin = *program.cubin_for(target.arch);
  const CUdevice device = target.device.index();
  enter_context(api, device);
  const CUkernel kernel = load(api, program, cubin, device);

  // A 32-bit parameter is read from the low half of its word: every CUDA host is little-endian.
  auto* words = static_cast<int64_t*>(const_cast<void*>(args));
  c10::SmallVector<void*, 128> parameters;
  for (const uint16_t word : program.words) {
    parameters.push_back(words + word);
  }
  std::array<CUtensorMap, kMaxDescriptors> maps;
  for (size_t i = 0; i < cubin.boxes.size(); ++i) {
    void*& parameter = parameters[cubin.boxes[i].parameter];
    encode(api, *static_cast<const Descriptor*>(parameter), cubin.boxes[i], maps.at(i));
    parameter = &maps[i];
  }
  void* no_scratch = nullptr;
  parameters.append(kScratchPointers, &no_scratch);

  CUlaunchAttribute early_start{};
  early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early_start.value.programmaticStreamSerializationAllowed = 1;

  CUlaunchConfig config{};
  config.gridDimX = static_cast<unsigned>(grid[0]);
  config.gridDimY = static_cast<unsigned>(grid[1]);
  config.blockDimX = program.warps * kWarpSize;
  config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = cubin.shared_bytes;
  config.hStream = static_cast<CUstream>(
      c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(target.device).native_handle());
  config.attrs = &early_start;
  config.numAttrs = cubin.waits && api.version >= kFirstDriverWithDependentLaunch;
  api.check(
      api.launch_kernel(&config, reinterpret_cast<CUfunction>(kernel), parameters.data(), nullptr),
      "launch", program.symbol);
}

}  // namespace gems::runtime
