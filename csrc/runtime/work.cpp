#include "runtime/work.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <numeric>

namespace gems::runtime {
namespace {

// Where each resource's terms start.
constexpr size_t kMemory = offsetof(Work, read_bytes) / sizeof(double);
constexpr size_t kThroughput = offsetof(Work, programs) / sizeof(double);
constexpr size_t kLatency = offsetof(Work, waves) / sizeof(double);

}  // namespace

double microseconds(const Work& work, const Rates& rates) {
  const auto counts = std::bit_cast<Terms>(work), each = std::bit_cast<Terms>(rates);
  const auto squared = [&](size_t first, size_t end) {
    const double time = std::inner_product(&counts[first], counts.data() + end, &each[first], 0.0);
    return time * time;
  };
  return work.launches * rates.launches +
         std::sqrt(squared(kMemory, kThroughput) + squared(kThroughput, kLatency) +
                   squared(kLatency, kTerms.size()));
}

Work repeated(Work work, double count) {
  auto counts = std::bit_cast<Terms>(work);
  for (double& each : counts) {
    each *= count;
  }
  return std::bit_cast<Work>(counts);
}

Rates slowed(Rates rates, double memory, double clock) {
  auto each = std::bit_cast<Terms>(rates);
  for (size_t term = kMemory; term < each.size(); ++term) {
    each[term] *= term < kThroughput ? memory : clock;
  }
  return std::bit_cast<Rates>(each);
}

}  // namespace gems::runtime
