file(READ prelude.cuh prelude)
file(CONFIGURE OUTPUT prelude.inc CONTENT "R\"cuda(@prelude@)cuda\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prelude.cuh)

fw_layer(backend_cuda
  SOURCES nvrtc.cpp source.cpp
  USES kernel target program
  LINKS ${CMAKE_DL_LIBS})
target_include_directories(fw_backend_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
