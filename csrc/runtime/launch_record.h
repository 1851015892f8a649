// A launch as data. It has none of torch's types, since the Python module reads it too.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace gems::runtime {

// With an empty grid it is work left to ATen, and `symbol` says which and why.
struct Launch {
  std::string symbol;
  std::array<int64_t, 2> grid;
  std::vector<int64_t> words;  // the kernel's whole argument struct
};

using Hook = std::function<void(const Launch&)>;

}  // namespace gems::runtime
