#include "dispatch/enable.h"

#include <map>
#include <mutex>

#include "dispatch/log.h"
#include "gems/enable.h"
#include "runtime/hooks.h"

namespace gems {
namespace {

struct Switch {
  std::atomic<bool> on{false};
  std::vector<dispatch::Installer> installers;
};

// Never destroyed, nor is the library below: threads may still be computing at exit.
std::map<std::string, Switch>& switches() {
  static auto& all = *new std::map<std::string, Switch>;
  return all;
}

std::mutex mutex;

std::vector<std::string> names(bool only_those_on) {
  std::vector<std::string> found;
  for (const auto& [name, each] : switches()) {
    if (each.on || !only_those_on) {
      found.push_back(name);
    }
  }
  return found;
}

void install(const Switch& which, c10::DeviceType device) {
  static auto& aten =
      *new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  // The dispatcher warns when a kernel is replaced.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  for (const dispatch::Installer installer : which.installers) {
    installer(aten, device);
  }
}

}  // namespace

const std::atomic<bool>& dispatch::add_to_switch(const std::string& op, Installer install) {
  Switch& found = switches()[op];
  found.installers.push_back(install);
  return found.on;
}

void enable(const std::vector<std::string>& only) {
  const std::lock_guard lock(mutex);
  for (const std::string& name : only) {
    TORCH_CHECK_VALUE(switches().contains(name), "gems::enable: no operator is named '", name,
                      "'; there are ", c10::Join(", ", dispatch::switch_names()));
  }
  dispatch::read_log_setting();
  for (auto& [name, each] : switches()) {
    const bool wanted = std::find(only.begin(), only.end(), name) != only.end();
    if (wanted) {
      install(each, c10::kCUDA);
    }
    if (wanted && runtime::emulated_target()) {
      install(each, c10::kCPU);
    }
    each.on = wanted;
  }
}

std::vector<std::string> dispatch::switch_names() { return names(/*only_those_on=*/false); }

void enable() { enable(dispatch::switch_names()); }

void disable() { enable({}); }

std::vector<std::string> enabled() {
  const std::lock_guard lock(mutex);
  return names(/*only_those_on=*/true);
}

}  // namespace gems
