fw_layer(lower
  SOURCES convert.cpp elementwise.cpp emitter.cpp math.cpp scalars.cpp
  USES fusion kernel)
