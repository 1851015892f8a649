# Finds what the build needs, and says what to do about anything that is missing.
# Sets archs, triton_path and triton_root. Of the torches, oldest first, it sets the lists
# torch_roots, torch_versions and torch_minors, their ends oldest_torch and newest_torch, and for
# messages served_torches. Only `make wheel TORCHES=...` has more than one.

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # so that the next attempt looks again
  message(FATAL_ERROR
    "gems needs a C++20 compiler, and found none that works. Install g++ 11 or newer, or set CXX.")
endif()
enable_language(CXX)

set(Python_FIND_UNVERSIONED_NAMES FIRST)  # the python3 that a shell would run
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

# Runs Python in `folder` and stores what it prints.
function(ask_python variable folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/${folder}"
    OUTPUT_VARIABLE answer ERROR_VARIABLE complaint RESULT_VARIABLE failed
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(FATAL_ERROR "${complaint}")
  elseif(complaint)
    message(NOTICE "${complaint}")
  endif()
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

if(DEFINED GEMS_ARCHS)
  set(ENV{GEMS_ARCHS} "${GEMS_ARCHS}")
endif()
ask_python(archs triton_src -m aot.archs)

# find_package(Torch) would demand a CUDA toolkit, which this build does not need.
ask_python(torch_facts tools find_torch.py)
while(torch_facts)
  list(POP_FRONT torch_facts root version)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" newest_torch "${version}")
  list(APPEND torch_roots "${root}")
  list(APPEND torch_versions ${version})
  list(APPEND torch_minors ${newest_torch})
endwhile()
list(GET torch_minors 0 oldest_torch)
set(served_torches ${oldest_torch})
if(NOT oldest_torch STREQUAL newest_torch)
  string(APPEND served_torches " to ${newest_torch}")
endif()

if(DEFINED GEMS_TRITON)
  set(ENV{GEMS_TRITON} "${GEMS_TRITON}")
endif()
ask_python(triton_facts tools find_triton.py "${PROJECT_BINARY_DIR}")
list(POP_FRONT triton_facts triton_root triton_path)
# An installed Triton may be replaced by another release, which must not compile the kernels.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${triton_root}/__init__.py")
