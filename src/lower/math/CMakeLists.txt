fw_layer(lower_math
  SOURCES error_function.cpp exponentials.cpp floats.cpp functions.cpp logarithms.cpp power.cpp
          trigonometry.cpp
  USES graph kernel)
