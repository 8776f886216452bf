# fw_layer(NAME [SOURCES ...] [USES layers...] [LINKS libraries...])
#
# Makes the current folder the static library fw_NAME. Its include path holds links to this folder
# and to the layers that it uses, and nothing else, so a wrong dependency fails to compile.
function(fw_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES;LINKS")
  list(TRANSFORM layer_USES PREPEND fw_)

  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.h *.inc)
  file(REMOVE_RECURSE "${root}")
  file(MAKE_DIRECTORY "${root}/${folder}")
  foreach(header IN LISTS headers)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${header}" "${root}/${folder}/${header}" SYMBOLIC)
  endforeach()

  if(layer_SOURCES)
    add_library(fw_${name} STATIC ${layer_SOURCES})
    target_include_directories(fw_${name} PUBLIC "${root}")
    target_link_libraries(fw_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LINKS})
    target_compile_options(fw_${name} PRIVATE ${FW_WARNINGS})
    fw_unity_build(fw_${name})
    if(FUSEWRIGHT_PRECOMPILE)
      target_precompile_headers(fw_${name} REUSE_FROM fw_precompiled)
    endif()
  else()
    add_library(fw_${name} INTERFACE)
    target_include_directories(fw_${name} INTERFACE "${root}")
    target_link_libraries(fw_${name} INTERFACE ${layer_USES})
  endif()
endfunction()

# With FUSEWRIGHT_UNITY, a target's sources are compiled as one, but for those in FUSEWRIGHT_APART.
function(fw_unity_build target)
  if(FUSEWRIGHT_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)
    set_property(SOURCE ${FUSEWRIGHT_APART} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# Designated initializers leave fields at their defaults on purpose.
set(FW_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports both falsely inside the standard library once it has inlined enough.
  list(APPEND FW_WARNINGS -Wno-restrict -Wno-maybe-uninitialized)
endif()

if(FUSEWRIGHT_PRECOMPILE)
  set(FW_COMMON_HEADERS
    algorithm array cmath filesystem functional map memory mutex numeric optional set span string
    unordered_map variant vector fmt/format.h fmt/ranges.h)
  list(TRANSFORM FW_COMMON_HEADERS REPLACE ".+" "<\\0>")
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(fw_precompiled OBJECT "${PROJECT_BINARY_DIR}/precompiled.cpp")
  target_precompile_headers(fw_precompiled PRIVATE ${FW_COMMON_HEADERS})
endif()
