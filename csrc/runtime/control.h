// What the Python module needs beyond the public API.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace gems::control {

// With an empty grid it is work left to ATen, and `symbol` says which and why.
struct Launch {
  std::string symbol;
  std::array<int64_t, 2> grid;
  std::vector<int64_t> words;  // the kernel's whole argument struct
};
using Hook = std::function<void(const Launch&)>;

// Shows `hook` every launch, on any thread. With `multiprocessors` above 0, CPU tensors take the
// GPU path of the device described, and running their launches is the hook's job. An empty hook
// ends both. `warps` and `programs` are the most that one multiprocessor holds.
void set_hook(Hook hook, int multiprocessors, int arch, int shared_bytes, int warps, int programs);

// Makes plans take this variant wherever its guards hold; "" for none. `programs_per_sm` above 0
// replaces the figure by which plans divide work among programs.
void force(const std::string& symbol, int programs_per_sm);

// The launches that `call` would make on this thread. None of them runs.
std::vector<Launch> rehearse(const std::function<void()>& call);

// The names that gems::enable takes.
std::vector<std::string> switches();

// The variants built for an architecture, or with 0 for any.
std::vector<std::string> symbols(int arch);
std::vector<int> archs();

// The Triton that compiled the kernels, and the oldest driver that loads them all: 12000 is the one
// for CUDA 12.0.
std::string triton_version();
int min_driver();

// How many programs of a variant the plans expect one of the GPU's multiprocessors to hold.
int64_t occupancy(const std::string& symbol, int device_index);

// Empty if this build serves the GPU.
std::string why_unserved(int device_index);

// gems::preload, without torch's types. An index of -1 is the current GPU.
void preload(int device_index);

// libgems.so exports only its public API, so the module reaches the functions above through this
// table. The operator gems::_control returns its address.
struct Table {
  decltype(&control::set_hook) set_hook;
  decltype(&control::force) force;
  decltype(&control::rehearse) rehearse;
  decltype(&control::switches) switches;
  decltype(&control::symbols) symbols;
  decltype(&control::archs) archs;
  decltype(&control::triton_version) triton_version;
  decltype(&control::min_driver) min_driver;
  decltype(&control::occupancy) occupancy;
  decltype(&control::why_unserved) why_unserved;
  decltype(&control::preload) preload;
};

}  // namespace gems::control
