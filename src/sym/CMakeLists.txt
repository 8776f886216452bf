fw_layer(sym
  SOURCES division.cpp node.cpp polynomial.cpp prove.cpp traverse.cpp
  USES base format)
