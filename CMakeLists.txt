cmake_minimum_required(VERSION 3.24)
file(STRINGS pyproject.toml release REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" release "${release}")
project(gems VERSION ${release} LANGUAGES NONE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

option(GEMS_WERROR "Treat compiler warnings as errors" OFF)
option(GEMS_PYTHON_PACKAGE "Install into the Python package's folder, as setup.py does" OFF)
include(cmake/toolchain.cmake)
include(cmake/ccache.cmake)
message(STATUS "Building gems for torch ${torch_versions} and GPU architectures ${archs}")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${GEMS_WERROR}>:-Werror>)

# Kernels: Triton source to cubins, and the C++ that embeds them. The step takes what it can from
# a cache and leaves unchanged files alone, so an edit rebuilds only what it affects.
set(generated "${PROJECT_BINARY_DIR}/generated")
file(GLOB_RECURSE triton_sources CONFIGURE_DEPENDS triton_src/*.py)
file(GLOB kernel_modules CONFIGURE_DEPENDS triton_src/gems_kernels/[a-z]*.py)
set(generated_sources "${generated}/catalogue.cpp")
foreach(path IN LISTS kernel_modules)
  cmake_path(GET path STEM module)
  list(APPEND generated_sources "${generated}/kernels/${module}.h" "${generated}/kernels/${module}.cpp")
endforeach()
set(aot_options --archs ${archs} --output "${generated}")
if(NOT "$ENV{GEMS_CUBIN_CACHE}" STREQUAL "")
  get_filename_component(cache "$ENV{GEMS_CUBIN_CACHE}" ABSOLUTE)
  list(APPEND aot_options --cache "${cache}")
endif()
if("$ENV{_GEMS_AMPERE_ON_HOPPER}")  # for `make test-ampere`
  list(APPEND aot_options --host 90)
endif()
add_custom_command(
  OUTPUT ${generated_sources} "${generated}/images.cpp" "${generated}/variants.json"
  COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${triton_path}"
          "${Python_EXECUTABLE}" -m aot ${aot_options}
  DEPENDS ${triton_sources} "${triton_root}/__init__.py"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/triton_src"
  COMMENT "Compiling Triton kernels"
  USES_TERMINAL VERBATIM)
add_custom_target(kernels DEPENDS "${generated}/variants.json")

# libgems.so: the product. It links neither Python nor CUDA.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  csrc/control/*.cpp csrc/ops/*.cpp csrc/dispatch/*.cpp csrc/runtime/*.cpp)
include(cmake/profiles.cmake)
include(cmake/bindings.cmake)
list(TRANSFORM torch_minors REPLACE "(.+)\\.(.+)" "GEMS_TORCH_IS(\\1, \\2)" OUTPUT_VARIABLE is_served)
list(JOIN is_served " || " is_served)
configure_file(cmake/version.h.in include/gems/version.h @ONLY)
set(binding_sources ${sources} ${generated_sources} "${profiles_source}")
set_source_files_properties(${generated_sources} "${generated}/images.cpp"
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
list(GET torch_roots 0 torch_root)
if(DEFINED ENV{_GEMS_TORCHES})
  add_joined_bindings(gems)
else()
  add_binding(gems SHARED "${torch_root}" ${torch_versions})
  set(installed_torch "${torch_root}")  # one place where the CMake package will look
endif()
target_sources(gems PRIVATE "${generated}/images.cpp")
target_link_directories(gems PRIVATE "${torch_root}/lib")
target_link_libraries(gems PRIVATE c10 torch_cpu ${CMAKE_DL_LIBS})
set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
# nodelete: after gems::enable the dispatcher points into the library, so dlclose must leave it.
target_link_options(gems PRIVATE
  LINKER:--no-undefined LINKER:-z,nodelete "LINKER:--version-script=${exports}")
set_target_properties(gems PROPERTIES LINK_DEPENDS "${exports}")

include(CMakePackageConfigHelpers)
configure_file(cmake/gemsConfig.cmake.in gemsConfig.cmake @ONLY)
write_basic_package_version_file(gemsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS gems LIBRARY DESTINATION lib)
install(DIRECTORY csrc/include/ "${PROJECT_BINARY_DIR}/include/" DESTINATION include)
install(FILES "${PROJECT_BINARY_DIR}/gemsConfig.cmake" "${PROJECT_BINARY_DIR}/gemsConfigVersion.cmake"
        DESTINATION lib/cmake/gems)

if(NOT GEMS_PYTHON_PACKAGE)
  set_target_properties(gems PROPERTIES INSTALL_RPATH "$ORIGIN;${torch_root}/lib")
  return()
endif()
set_target_properties(gems PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../torch/lib")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
ask_python(pybind11_DIR . -m pybind11 --cmakedir)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_C NO_EXTRAS csrc/python/module.cpp)
target_include_directories(_C PRIVATE csrc)
target_link_libraries(_C PRIVATE gems)
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
file(CONFIGURE OUTPUT _build.py @ONLY CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSIONS = "@torch_versions@".split(";")
]])
install(TARGETS _C LIBRARY DESTINATION .)
install(FILES "${generated}/variants.json" DESTINATION lib)
install(FILES "${PROJECT_BINARY_DIR}/_build.py" DESTINATION .)
