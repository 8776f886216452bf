add_library(fw_abi INTERFACE)
target_include_directories(fw_abi INTERFACE "${PROJECT_SOURCE_DIR}/include")

foreach(layer base program file runtime saved c_api)
  add_subdirectory(${layer})
endforeach()

if(NOT FUSEWRIGHT_COMPILER)
  return()
endif()

find_package(fmt QUIET GLOBAL)
if(NOT fmt_FOUND)
  message(FATAL_ERROR "fusewright needs the fmt library. On Debian or Ubuntu:\n"
                      "  sudo apt-get install libfmt-dev")
endif()

# For the layers that include base/format.h, which the runtime does not.
add_library(fw_format INTERFACE)
target_link_libraries(fw_format INTERFACE fmt::fmt)

foreach(layer target sym graph interp passes fusion kernel lower/math lower lower/cpu lower/cuda
        backend/cpu backend/cuda compiler runtime/cuda frozen saving)
  add_subdirectory(${layer})
endforeach()
