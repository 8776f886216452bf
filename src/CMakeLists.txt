add_library(fw_abi INTERFACE)
target_include_directories(fw_abi INTERFACE "${PROJECT_SOURCE_DIR}/include")

# For the layers that include base/format.h, which the runtime does not.
add_library(fw_format INTERFACE)
target_link_libraries(fw_format INTERFACE fmt::fmt)

foreach(layer base program runtime target sym graph interp passes fusion kernel lower lower/cpu
              backend/cpu compiler)
  add_subdirectory(${layer})
endforeach()
