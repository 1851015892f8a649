#include "dispatch/log.h"

#include <cstdio>
#include <mutex>
#include <unordered_set>

#include "runtime/environment.h"
#include "runtime/trace.h"

namespace gems::dispatch {

std::atomic<bool> LoggedCall::wanted_{runtime::is_set("GEMS_LOG")};

void read_log_setting() { LoggedCall::wanted_ = runtime::is_set("GEMS_LOG"); }

std::string LoggedCall::describe(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return "None";
  }
  return c10::str(c10::getDtypeNames(tensor.scalar_type()).first, "[",
                  tensor.is_nested() ? "nested" : c10::Join(", ", tensor.sym_sizes()), "]");
}

std::string LoggedCall::describe(at::TensorList tensors) {
  std::vector<std::string> each;
  for (const at::Tensor& tensor : tensors) {
    each.push_back(describe(tensor));
  }
  return c10::str("[", c10::Join(", ", each), "]");
}

void LoggedCall::open(const char* op, std::vector<std::string> arguments) {
  std::erase(arguments, "");
  entry_ = std::make_unique<Entry>(
      Entry{c10::str(op, "(", c10::Join(", ", arguments), ")"), {}, std::uncaught_exceptions()});
  if (!runtime::keep_journal(&entry_->steps)) {
    entry_.reset();
  }
}

void LoggedCall::close() noexcept {
  runtime::keep_journal(nullptr);
  if (std::uncaught_exceptions() > entry_->exceptions) {
    return;
  }
  auto& steps = entry_->steps;
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  const std::string line = c10::str("[gems] ", entry_->call, " -> ",
                                    steps.empty() ? "no kernel" : c10::Join(", ", steps), "\n");

  // Never destroyed: another thread may still be computing while the process exits.
  static auto& printed = *new std::unordered_set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (printed.insert(line).second) {
    std::fputs(line.c_str(), stderr);
  }
}

}  // namespace gems::dispatch
