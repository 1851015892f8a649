// Starts the binding for the torch that is in the process. The others' code never runs.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "chooser/bindings.h"

// Of torch's stable ABI. The top two bytes are the major and the minor.
extern "C" uint64_t aoti_torch_abi_version();

namespace gems::chooser {
namespace {

unsigned torch_major() { return aoti_torch_abi_version() >> 56; }

unsigned torch_minor() { return aoti_torch_abi_version() >> 48 & 0xff; }

// Runs before any initializer does, when `resolve` calls it.
const Binding* chosen() {
  for (const Binding& binding : bindings) {
    if (binding.major == torch_major() && binding.minor == torch_minor()) {
      return &binding;
    }
  }
  return nullptr;
}

std::string dotted(unsigned major, unsigned minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string refusal(const std::string& detail) {
  std::string served = dotted(bindings.front().major, bindings.front().minor);
  if (bindings.size() > 1) {
    served += " to " + dotted(bindings.back().major, bindings.back().minor);
  }
  return "gems was built for torch " + served + ", but this is torch " +
         dotted(torch_major(), torch_minor()) + detail +
         ". Use such a release, or rebuild gems for this one.";
}

void refuse_call() {
  throw std::runtime_error(refusal(chosen() ? ", and the caller was compiled for another" : ""));
}

// A failure is only printed: an exception would end the process, inside dlopen.
[[gnu::constructor]] void start() {
  const Binding* binding = chosen();
  if (!binding) {
    std::fprintf(stderr, "%s\n", refusal("").c_str());
    return;
  }
  for (const char* symbol : binding->imports) {
    if (!dlsym(RTLD_DEFAULT, symbol)) {
      std::fprintf(stderr, "%s\n", refusal(std::string(" without ") + symbol).c_str());
      return;
    }
  }
  for (Function initializer : std::span(binding->initializers, binding->initializers_end)) {
    initializer();
  }
}

}  // namespace

Function resolve(size_t number) {
  const Binding* binding = chosen();
  return binding && binding->exports[number] ? binding->exports[number] : refuse_call;
}

}  // namespace gems::chooser
