cmake_minimum_required(VERSION 3.24)
project(gems VERSION 0.1.0 LANGUAGES CXX)

option(GEMS_WERROR "Treat compiler warnings as errors" OFF)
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

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Runs Python in `folder` and stores what it prints.
function(ask_python variable folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/${folder}"
    OUTPUT_VARIABLE answer ERROR_VARIABLE complaint RESULT_VARIABLE failed
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(FATAL_ERROR "${complaint}")
  endif()
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

# find_package(Torch) would demand a CUDA toolkit, which this build does not need.
ask_python(torch_facts tools find_torch.py)
list(POP_FRONT torch_facts torch_root torch_version)
ask_python(triton_root . -c "import os, triton\nprint(os.path.dirname(triton.__file__))")
ask_python(pybind11_DIR . -m pybind11 --cmakedir)
ask_python(archs triton_src -m aot.archs)
find_package(pybind11 CONFIG REQUIRED)
message(STATUS "Building gems for torch ${torch_version} and GPU architectures ${archs}")

# Kernels: Triton source to cubins, and the C++ that embeds them. The step keeps its own record of
# each cubin and leaves unchanged files alone, so an edit rebuilds only what it affects.
set(generated "${PROJECT_BINARY_DIR}/generated")
file(GLOB_RECURSE triton_sources CONFIGURE_DEPENDS triton_src/*.py)
file(GLOB kernel_modules CONFIGURE_DEPENDS triton_src/kernels/[a-z]*.py)
set(generated_sources "${generated}/catalogue.cpp")
foreach(path IN LISTS kernel_modules)
  cmake_path(GET path STEM module)
  list(APPEND generated_sources "${generated}/kernels/${module}.h" "${generated}/kernels/${module}.cpp")
endforeach()
add_custom_command(
  OUTPUT ${generated_sources}
  COMMAND "${CMAKE_COMMAND}" -E env --unset=TRITON_INTERPRET
          "${Python_EXECUTABLE}" -m aot --archs ${archs} --output "${generated}"
  DEPENDS ${triton_sources} "${triton_root}/__init__.py"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/triton_src"
  COMMENT "Compiling Triton kernels"
  USES_TERMINAL VERBATIM)

# libgems.so: the product. It links neither Python nor CUDA.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/ops/*.cpp csrc/dispatch/*.cpp csrc/runtime/*.cpp)
add_library(gems SHARED ${sources} ${generated_sources})
target_include_directories(gems PUBLIC csrc/include PRIVATE csrc "${generated}")
target_include_directories(gems SYSTEM PRIVATE
  "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include"
  "${triton_root}/backends/nvidia/include")
# The version recompiles everything when torch is replaced in the same place.
target_compile_definitions(gems PRIVATE AT_PER_OPERATOR_HEADERS GEMS_TORCH="${torch_version}")
target_link_directories(gems PRIVATE "${torch_root}/lib")
target_link_libraries(gems PRIVATE c10 torch_cpu ${CMAKE_DL_LIBS})
target_link_options(gems PRIVATE LINKER:--no-undefined)
set_target_properties(gems PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")

pybind11_add_module(_C NO_EXTRAS csrc/python/module.cpp)
target_include_directories(_C PRIVATE csrc)
target_link_libraries(_C PRIVATE gems)
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib")

# The install prefix is the Python package's folder.
file(CONFIGURE OUTPUT _build.py CONTENT
  "VERSION = \"${PROJECT_VERSION}\"\nTORCH_VERSION = \"${torch_version}\"\n")
install(TARGETS gems LIBRARY DESTINATION lib)
install(TARGETS _C LIBRARY DESTINATION .)
install(FILES "${PROJECT_BINARY_DIR}/_build.py" DESTINATION .)
install(DIRECTORY csrc/include/ DESTINATION include)
