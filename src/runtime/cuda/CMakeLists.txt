fw_layer(runtime_cuda
  SOURCES driver.cpp gpu.cpp replay.cpp streams.cpp
  USES runtime
  LINKS ${CMAKE_DL_LIBS})
