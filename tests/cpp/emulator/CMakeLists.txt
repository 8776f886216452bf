# It stands in for both NVRTC and NVIDIA's driver. Once it is loaded, its name answers for the latter.
add_library(cuda_emulator SHARED block.cpp driver.cpp hopper.cpp nvrtc.cpp warp.cpp)
set_target_properties(cuda_emulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)
target_link_libraries(cuda_emulator PRIVATE fw_abi ${CMAKE_DL_LIBS})
target_compile_definitions(cuda_emulator PRIVATE
  FW_HOST_COMPILER="${CMAKE_CXX_COMPILER}" FW_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  FW_KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
# It switches stacks behind the sanitizers' backs.
target_compile_options(cuda_emulator PRIVATE ${FW_WARNINGS} -O2 -fno-sanitize=all)
