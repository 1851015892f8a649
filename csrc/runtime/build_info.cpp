#include "runtime/build_info.h"

#include <c10/util/Exception.h>

namespace gems::runtime {

const Program& program_named(const std::string& symbol) {
  const std::vector<const Program*> programs = kernels::all_programs();
  const auto found = std::ranges::find(programs, symbol, &Program::symbol);
  TORCH_CHECK(found != programs.end(), "gems: no variant is named ", symbol);
  return **found;
}

std::vector<std::string> symbols(int arch) {
  std::vector<std::string> names;
  for (const Program* program : kernels::all_programs()) {
    if (arch == 0 || program->cubin_for(arch)) {
      names.emplace_back(program->symbol);
    }
  }
  return names;
}

int min_driver() {
  int newest = 0;
  for (const Program* program : kernels::all_programs()) {
    for (const Cubin& cubin : program->cubins) {
      newest = std::max(newest, cubin.min_driver);
    }
  }
  return newest;
}

}  // namespace gems::runtime
