foreach(name prelude hopper)
  file(READ ${name}.cuh text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"cuda(@text@)cuda\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.cuh)
endforeach()

fw_layer(backend_cuda
  SOURCES nvrtc.cpp preamble.cpp source.cpp
  USES kernel target program
  LINKS ${CMAKE_DL_LIBS})
target_include_directories(fw_backend_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
