fw_layer(runtime_cuda
  SOURCES call.cpp constants.cpp driver.cpp gpu.cpp replay.cpp streams.cpp
  USES runtime
  LINKS ${CMAKE_DL_LIBS})
