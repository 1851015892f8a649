// A libgems.so for several minors of torch holds the kernels once, and the rest of the library once
// for each minor, since torch's C++ ABI changes with each. tools/join_bindings.py writes this
// table.
#pragma once

#include <cstddef>
#include <span>

namespace gems::chooser {

using Function = void (*)();

// A symbol of torch's. It is weak, since another minor need not have it, and then null.
struct Import {
  const char* name;
  const void* address;
};

struct Binding {
  unsigned major, minor;  // of its torch
  // What the loader would run for a library of its own. They register the operators.
  const Function *initializers, *initializers_end;
  std::span<const Import> imports;
  // By the library's number for each exported symbol. Null where only other minors have the symbol.
  const Function* exports;
};

// Oldest first.
extern const std::span<const Binding> bindings;

// The function behind an exported symbol. The loader asks for it, through an ifunc.
Function resolve(size_t number);

}  // namespace gems::chooser
