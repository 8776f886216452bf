fw_layer(interp USES graph
  SOURCES contraction.cpp elementwise.cpp interpreter.cpp movement.cpp tensor.cpp)
