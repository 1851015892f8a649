# Compiles through ccache where it is installed, unless the user has chosen a launcher.

find_program(ccache_program ccache)
if(DEFINED CMAKE_CXX_COMPILER_LAUNCHER OR NOT ccache_program)
  return()
endif()

# With paths relative to the checkout, a clone in another folder finds the same objects.
set(launcher "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${ccache_program}")
# ccache fails outright where it cannot write its folder, as in a container with no home.
execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env CCACHE_RECACHE=1 ${launcher} "${CMAKE_CXX_COMPILER}"
          -x c++ -c "${PROJECT_SOURCE_DIR}/csrc/include/gems/export.h" -o ccache-probe.o
  WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  return()
endif()

message(STATUS "Compiling through ${ccache_program}")
set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
# ccache takes a precompiled header only in its sloppy modes, which can return a stale object.
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
