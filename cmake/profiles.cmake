# Writes the files in profiles/ into a C++ source, and sets `profiles_source` to its path.
file(GLOB profile_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/profiles/*.profile")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profile_files})
set(profile_texts "")
foreach(path IN LISTS profile_files)
  file(READ "${path}" text)
  string(APPEND profile_texts "R\"profile(${text})profile\"sv,\n")
endforeach()

set(profiles_source "${PROJECT_BINARY_DIR}/profiles.cpp")
file(CONFIGURE OUTPUT "${profiles_source}" @ONLY CONTENT [[
// Generated from profiles/. Do not edit.
#include "runtime/profile.h"

using namespace std::string_view_literals;

c10::ArrayRef<std::string_view> gems::runtime::built_in_profiles() {
  static constexpr std::string_view texts[] = {@profile_texts@};
  return texts;
}
]])
