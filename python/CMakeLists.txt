find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(
  _native NB_STATIC NB_SUPPRESS_WARNINGS
  bindings/arguments.cpp
  bindings/batch.cpp
  bindings/compiler.cpp
  bindings/decoder.cpp
  bindings/dlpack.cpp
  bindings/executable.cpp
  bindings/frozen.cpp
  bindings/graph.cpp
  bindings/guards.cpp
  bindings/module.cpp
  bindings/saved.cpp
  bindings/saving.cpp
  bindings/search.cpp
  bindings/sizes.cpp
  bindings/torch_host.cpp
  bindings/tripwire.cpp
  bindings/walk.cpp)
target_link_libraries(_native PRIVATE fw_saving fw_runtime_cuda)
target_compile_options(_native PRIVATE ${FW_WARNINGS})

# nanobind optimizes for size. These files run on every call.
set_source_files_properties(
  bindings/arguments.cpp bindings/decoder.cpp
  bindings/dlpack.cpp bindings/executable.cpp bindings/frozen.cpp bindings/guards.cpp
  bindings/torch_host.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

if(FUSEWRIGHT_TESTS)
  target_sources(_native PRIVATE ../tests/cpp/planted_fault.cpp)
  target_include_directories(_native PRIVATE ../tests/cpp)
  target_compile_definitions(_native PRIVATE FW_TESTS)
endif()

# Another LLVM in the process, such as Triton's, must not meet the symbols of ours.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
add_dependencies(_native runtime runtime_static)  # they are installed with it

install(TARGETS _native LIBRARY DESTINATION .)
