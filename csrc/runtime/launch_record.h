// Launches and candidates as data, with none of torch's types: the Python module reads them too.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/work.h"

namespace gems::runtime {

// With an empty grid it is work left to ATen, and `symbol` says which and why.
struct Launch {
  std::string symbol;
  std::array<int64_t, 2> grid;
  std::vector<int64_t> words;  // the kernel's whole argument struct
};

using Hook = std::function<void(const Launch&)>;

struct StepRecord {
  std::string name;  // in a profile
  Terms work;
};

constexpr const char* kAtenLabel = "PyTorch";
// gems takes a call from PyTorch only if it is priced this many times lower. The fit also errs low
// on PyTorch's rates, by as much as they are uncertain.
constexpr double kMargin = 1.12;

struct CandidateRecord {
  std::string label;  // no other of the same choice has it
  std::vector<StepRecord> steps;
  double microseconds = 0;
  double price = 0;  // what is compared: the time, with surcharges or PyTorch's margin
  double scratch_bytes = 0;
};

struct ChoiceRecord {
  std::vector<CandidateRecord> ours;  // the cheapest first
  std::optional<CandidateRecord> atens;
};

// Those that a call makes, in order.
using Choices = std::vector<ChoiceRecord>;

}  // namespace gems::runtime
