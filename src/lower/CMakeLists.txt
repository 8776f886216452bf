fw_layer(lower
  SOURCES convert.cpp elementwise.cpp emitter.cpp float8.cpp math.cpp scalars.cpp
  USES fusion kernel)
