// Starts the binding for the torch that is in the process. The others' code never runs.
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

struct Choice {
  const Binding* binding = nullptr;
  const char* lacking = nullptr;  // a symbol for want of which this minor's binding cannot run
};

// Through `resolve`, this runs before any initializer does.
Choice choose() {
  for (const Binding& binding : bindings) {
    if (binding.major == torch_major() && binding.minor == torch_minor()) {
      for (const Import& symbol : binding.imports) {
        if (!symbol.address) {
          return {.lacking = symbol.name};
        }
      }
      return {.binding = &binding};
    }
  }
  return {};
}

std::string dotted(unsigned major, unsigned minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string refusal() {
  std::string served = dotted(bindings.front().major, bindings.front().minor);
  if (bindings.size() > 1) {
    served += " to " + dotted(bindings.back().major, bindings.back().minor);
  }
  std::string found = dotted(torch_major(), torch_minor());
  if (const Choice choice = choose(); choice.lacking) {
    found += std::string(" without ") + choice.lacking;
  } else if (choice.binding) {
    found += ", and the caller was compiled for another";
  }
  return "gems was built for torch " + served + ", but this is torch " + found +
         ". Use such a release, or rebuild gems for this one.";
}

void refuse_call() { throw std::runtime_error(refusal()); }

// A refusal is only printed: an exception would end the process, inside dlopen.
[[gnu::constructor]] void start() {
  if (const Binding* binding = choose().binding) {
    for (Function initializer : std::span(binding->initializers, binding->initializers_end)) {
      initializer();
    }
  } else {
    std::fprintf(stderr, "%s\n", refusal().c_str());
  }
}

}  // namespace

Function resolve(size_t number) {
  const Binding* binding = choose().binding;
  return binding && binding->exports[number] ? binding->exports[number] : refuse_call;
}

}  // namespace gems::chooser
