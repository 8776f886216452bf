if(NOT FUSEWRIGHT_LLVM)
  fw_layer(backend_cpu SOURCES without_llvm.cpp USES kernel target program)
  return()
endif()

# Only so that the linter knows how it is compiled.
add_library(fw_without_llvm OBJECT EXCLUDE_FROM_ALL without_llvm.cpp)
target_link_libraries(fw_without_llvm PRIVATE fw_backend_cpu)

# Debian installs each LLVM under its own prefix, and the default llvm-config may be older.
find_package(LLVM 19.1 CONFIG QUIET HINTS /usr/lib/llvm-19)
if(NOT LLVM_FOUND)
  message(FATAL_ERROR
    "fusewright needs LLVM 19 to build. On Debian or Ubuntu, install it with:\n"
    "  sudo apt-get install llvm-19-dev libzstd-dev zlib1g-dev\n"
    "If it is installed elsewhere, set LLVM_DIR to the folder that holds LLVMConfig.cmake.\n"
    "To build only the CUDA back end, set FUSEWRIGHT_LLVM to OFF.")
endif()

# Static libraries, so that the wheel needs no LLVM where it is installed.
llvm_map_components_to_libnames(llvm_libraries jitlink x86codegen aarch64codegen)

fw_layer(backend_cpu
  SOURCES codegen.cpp link.cpp translate.cpp
  USES kernel target program
  LINKS ${llvm_libraries})
target_include_directories(fw_backend_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
