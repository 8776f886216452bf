fw_layer(lower
  SOURCES convert.cpp elementwise.cpp emitter.cpp float8.cpp hadamard.cpp job.cpp loops.cpp
          repeats.cpp scalars.cpp split_axes.cpp sweeps.cpp traffic.cpp updates.cpp
  USES fusion kernel lower_math)
