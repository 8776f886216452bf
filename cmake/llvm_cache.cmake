# fw_llvm_cache, which the builds for the tests link: see tests/cpp/llvm_cache.cpp.

find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)

set(setting "${LLVM_PACKAGE_VERSION} ${CMAKE_CXX_COMPILER} ${CMAKE_CXX_FLAGS}")
file(GLOB backend_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/backend/cpu/*")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backend_files})
foreach(file IN LISTS backend_files)
  file(SHA256 "${file}" digest)
  string(APPEND setting " ${digest}")
endforeach()
string(SHA256 digest "${setting}")

# backend::generate_code. If its signature changes, the link fails.
set(symbol _ZN2fw7backend13generate_codeERKNS_6kernel8FunctionERKNS_6target14InstructionSetE)

add_library(fw_llvm_cache OBJECT "${PROJECT_SOURCE_DIR}/tests/cpp/llvm_cache.cpp")
target_compile_definitions(fw_llvm_cache PRIVATE
  FW_BACKEND_DIGEST="${digest}" FW_REAL="__real_${symbol}" FW_WRAP="__wrap_${symbol}")
target_compile_options(fw_llvm_cache PRIVATE ${FW_WARNINGS})
target_include_directories(fw_llvm_cache SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(fw_llvm_cache PRIVATE fw_backend_cpu LLVMBitWriter)
target_link_options(fw_llvm_cache INTERFACE LINKER:--wrap=${symbol})
