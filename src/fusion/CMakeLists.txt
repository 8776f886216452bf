fw_layer(fusion
  SOURCES grouping.cpp index_map.cpp materialize.cpp plan.cpp
  USES graph)
