#include "runtime/profile.h"

#include <c10/util/Exception.h>
#include <c10/util/error.h>

#include <bit>
#include <cmath>
#include <fstream>
#include <sstream>

#include "runtime/profile_format.h"

namespace gems::runtime {
namespace {

bool is_same_model(const Facts& x, const Facts& y) { return x.name == y.name && x.arch == y.arch; }

std::string describe(const Facts& gpu) { return c10::str(gpu.name, " (sm_", gpu.arch, " code)"); }

const Profile& read_profile(const char* path, const Facts& gpu) {
  std::ifstream file(path);
  TORCH_CHECK_VALUE(file, "it cannot be opened: ", c10::utils::str_error(errno));
  std::ostringstream text;
  text << file.rdbuf();
  const Facts fitted = parse_facts(text.view());
  TORCH_CHECK_VALUE(is_same_model(fitted, gpu), "it is for another GPU, ", describe(fitted));
  return *new Profile(text.view(), gpu, path);
}

}  // namespace

Profile::Profile(std::string_view text, const Facts& gpu, std::string source)
    : record_(parse_profile(text)) {
  const Facts fitted = std::exchange(record_.gpu, gpu);
  record_.source = std::move(source);
  record_.measured = is_same_model(fitted, gpu);
  if (!record_.measured) {
    record_.source += ", scaled from that of " + describe(fitted);
    for (auto& [name, terms] : record_.rates) {
      terms = std::bit_cast<Terms>(slowed(std::bit_cast<Rates>(terms),
                                          fitted.gigabytes_per_second / gpu.gigabytes_per_second,
                                          fitted.megahertz / gpu.megahertz));
    }
  }
  for (const Program* program : kernels::all_programs()) {
    by_program_.emplace(program, rates(program->symbol));
  }
}

Rates Profile::rates(std::string_view name) const {
  if (const auto found = record_.rates.find(name); found != record_.rates.end()) {
    return std::bit_cast<Rates>(found->second);
  }
  const size_t last = name.rfind('_');
  return rates(last == name.npos ? kDefaultRates : name.substr(0, last));
}

const Profile& built_in_profile(const Facts& gpu) {
  const auto unlikeness = [&](std::string_view text) {
    const Facts fitted = parse_facts(text);
    return std::tuple(fitted.arch != gpu.arch, fitted.name != gpu.name,
                      std::abs(std::log(fitted.gigabytes_per_second / gpu.gigabytes_per_second)));
  };
  return *new Profile(std::ranges::min(built_in_profiles(), {}, unlikeness), gpu, "built in");
}

const Profile& profile_for(const Facts& gpu) {
  if (const char* path = std::getenv("GEMS_PROFILE"); path && *path) {
    try {
      return read_profile(path, gpu);
    } catch (const c10::ValueError& error) {
      TORCH_WARN("gems: using the built-in profile on ", describe(gpu),
                 ", and not GEMS_PROFILE=", path, ": ", error.msg(),
                 ". `python -m gems tune` writes a new one.");
    }
  }
  return built_in_profile(gpu);
}

}  // namespace gems::runtime
