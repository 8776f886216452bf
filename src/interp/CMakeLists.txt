fw_layer(interp USES graph
  SOURCES compare.cpp contraction.cpp elementwise.cpp interpreter.cpp irregular.cpp language.cpp movement.cpp
          shapes.cpp tensor.cpp)
