# libfusewright_runtime: the C API and the layers beneath it, in one library of each kind.
fw_layer(c_api USES saved SOURCES runtime.cpp)
target_compile_definitions(fw_c_api PRIVATE FW_VERSION="${PROJECT_VERSION}")
# It is glue and error handling, which inlining makes twice as large and no faster.
set_source_files_properties(runtime.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-Os>" SKIP_PRECOMPILE_HEADERS ON)

set(objects fw_c_api fw_saved fw_file fw_runtime fw_program fw_base)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_library(runtime SHARED ${objects})
add_library(runtime_static STATIC ${objects})
foreach(library runtime runtime_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME fusewright_runtime LINKER_LANGUAGE CXX)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endforeach()

# The SONAME's number changes only if runtime.h loses or changes something.
set_target_properties(runtime PROPERTIES SOVERSION 1)

# Named outright, so that a project in C alone can link the static library.
target_link_libraries(runtime_static INTERFACE stdc++ m pthread dl)
target_link_libraries(runtime PRIVATE pthread dl)
target_link_options(runtime PRIVATE
  LINKER:--gc-sections LINKER:--no-undefined LINKER:--as-needed
  LINKER:-z,nodelete  # its signal handler must outlive dlclose
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# Every path in the two packages is relative, since a wheel may be unpacked anywhere.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(fusewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(fusewright.pc.in fusewright.pc @ONLY)

install(TARGETS runtime runtime_static EXPORT fusewright DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT fusewright NAMESPACE fusewright:: FILE fusewrightConfig.cmake
        DESTINATION lib/cmake/fusewright)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/fusewrightConfigVersion.cmake"
        DESTINATION lib/cmake/fusewright)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/fusewright.pc" DESTINATION lib/pkgconfig)
install(FILES "${PROJECT_SOURCE_DIR}/include/fusewright/runtime.h" DESTINATION include/fusewright)
