// The wall time of a tiny call from C++: gems', ATen's, and ATen's under gems::enable.
#include <ATen/ATen.h>
#include <gems/gems.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

using Call = std::function<at::Tensor()>;

struct Row {
  const char* name;
  Call ours, theirs;
  const char* note = "";
};

// Microseconds a call, the GPU's work included.
double time_batch(const Call& call) {
  constexpr int kCalls = 500;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 1; i < kCalls; ++i) {
    call();
  }
  call().cpu();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return time.count() / kCalls;
}

// The median batch of each. They take turns, since the host's speed drifts by more than they
// differ.
template <size_t kCount>
std::array<double, kCount> medians(const std::array<std::function<double()>, kCount>& batches) {
  constexpr int kTurns = 21;
  std::array<std::array<double, kTurns>, kCount> times;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < kCount; ++i) {
      times[i][turn] = batches[i]();
    }
  }
  std::array<double, kCount> middles;
  for (size_t i = 0; i < kCount; ++i) {
    std::sort(times[i].begin(), times[i].end());
    middles[i] = times[i][kTurns / 2];
  }
  return middles;
}

}  // namespace

int main() {
  if (!at::hasCUDA()) {
    std::fputs("timing needs a GPU\n", stderr);
    return 1;
  }
  const at::Tensor batch = at::randn({2, 16, 16}, at::kCUDA), matrix = batch[0], vector = matrix[0];
  const at::Tensor factor = vector.view({4, 4}), index = matrix.argsort();
  // Under the switch this one stays with ATen.
  const at::Tensor half = matrix.to(at::kBFloat16), weight = half.clone(), bias = half[0];
  const std::vector<Row> rows = {
      {"kron", [&] { return gems::kron(factor, factor); },
       [&] { return at::kron(factor, factor); }},
      {"outer", [&] { return gems::outer(vector, vector); },
       [&] { return at::outer(vector, vector); }},
      {"mv", [&] { return gems::mv(matrix, vector); }, [&] { return at::mv(matrix, vector); }},
      {"mm", [&] { return gems::mm(matrix, matrix); }, [&] { return at::mm(matrix, matrix); }},
      {"addmm", [&] { return gems::addmm(vector, matrix, matrix); },
       [&] { return at::addmm(vector, matrix, matrix); }},
      {"addmm", [&] { return gems::addmm(bias, half, weight); },
       [&] { return at::addmm(bias, half, weight); }, " bf16"},
      {"bmm", [&] { return gems::bmm(batch, batch); }, [&] { return at::bmm(batch, batch); }},
      {"baddbmm", [&] { return gems::baddbmm(batch, batch, batch); },
       [&] { return at::baddbmm(batch, batch, batch); }},
      {"gather", [&] { return gems::gather(matrix, 1, index); },
       [&] { return at::gather(matrix, 1, index); }}};

  // ATen's kernels are untouched until the operator is first enabled, so the first two come first.
  std::printf("%-10s%10s%10s%10s%10s\n", "us a call", "gems", "ATen", "enabled", "disabled");
  for (const Row& row : rows) {
    const auto theirs = [&] { return time_batch(row.theirs); };
    const auto routed = [&] {
      const gems::EnableGuard guard({row.name});
      return theirs();
    };
    const auto [ours, aten] = medians<2>({[&] { return time_batch(row.ours); }, theirs});
    const auto [enabled, disabled] = medians<2>({routed, theirs});
    std::printf("%-10s%10.2f%10.2f%10.2f%10.2f\n", (std::string(row.name) + row.note).c_str(), ours,
                aten, enabled, disabled);
  }
}
