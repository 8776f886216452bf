find_program(FLATC flatc)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT FLATC OR NOT FLATBUFFERS_INCLUDE_DIR OR NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "fusewright needs FlatBuffers and xxHash to build. On Debian or Ubuntu:\n"
                      "  sudo apt-get install flatbuffers-compiler libflatbuffers-dev libxxhash-dev")
endif()

set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/schema_generated.h"
  COMMAND "${FLATC}" --cpp --scoped-enums -o "${generated}" "${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs"
  DEPENDS schema.fbs)

# Only the two libraries' headers are used, so the runtime links neither.
fw_layer(file USES program
  SOURCES checksum.cpp decode.cpp encode.cpp reader.cpp system.cpp truncation.cpp writer.cpp
          "${generated}/schema_generated.h")
target_include_directories(fw_file SYSTEM
  PRIVATE "${generated}" "${FLATBUFFERS_INCLUDE_DIR}" "${XXHASH_INCLUDE_DIR}")
