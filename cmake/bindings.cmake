# A binding is the library but for its cubins, compiled against one minor of torch.

# Adds `target`, of a library `type`, from `binding_sources`.
function(add_binding target type root version)
  add_library(${target} ${type} ${binding_sources})
  target_include_directories(${target}
    PUBLIC csrc/include "${PROJECT_BINARY_DIR}/include" PRIVATE csrc "${generated}")
  target_include_directories(${target} SYSTEM PRIVATE
    "${root}/include" "${root}/include/torch/csrc/api/include"
    "${triton_root}/backends/nvidia/include")
  # The version recompiles everything when torch is replaced in the same place.
  target_compile_definitions(${target} PRIVATE AT_PER_OPERATOR_HEADERS GEMS_TORCH="${version}")
  target_precompile_headers(${target} PRIVATE
    <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
  add_dependencies(${target} kernels)
endfunction()

# Adds the shared library `target`, with a binding for each torch. See csrc/chooser.
function(add_joined_bindings target)
  set(folder "${PROJECT_BINARY_DIR}/joined")
  set(joined "${folder}/bindings.cpp")
  foreach(root version minor IN ZIP_LISTS torch_roots torch_versions torch_minors)
    string(REPLACE . _ name "torch${minor}")
    add_binding(${name} OBJECT "${root}" ${version})
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    # objcopy cannot make a unique symbol local.
    target_compile_options(${name} PRIVATE -fno-gnu-unique)
    set(own "$<FILTER:$<TARGET_OBJECTS:${name}>,INCLUDE,\\.o$>")  # not the precompiled header
    list(APPEND arguments --binding ${minor} "${root}" "${own}")
    list(APPEND objects ${name} "${own}")
    list(APPEND joined "${folder}/${name}.o")
  endforeach()
  set(script "${PROJECT_SOURCE_DIR}/tools/join_bindings.py")
  string(REGEX REPLACE "objcopy$" "" binutils "${CMAKE_OBJCOPY}")
  add_custom_command(
    OUTPUT ${joined}
    COMMAND "${Python_EXECUTABLE}" "${script}" --output "${folder}" --binutils "${binutils}" ${arguments}
    DEPENDS "${script}" ${objects}
    COMMENT "Joining the bindings"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${target} SHARED csrc/chooser/choose.cpp ${joined})
  target_include_directories(${target} PUBLIC csrc/include PRIVATE csrc)
  # Ahead of torch, which exports some of the standard library by accident, and not in every minor.
  target_link_libraries(${target} PRIVATE stdc++)
  target_link_options(${target} PRIVATE LINKER:--no-as-needed)
endfunction()
