fw_layer(lower
  SOURCES convert.cpp elementwise.cpp emitter.cpp float8.cpp job.cpp loops.cpp math.cpp scalars.cpp
          sweeps.cpp traffic.cpp updates.cpp
  USES fusion kernel)
