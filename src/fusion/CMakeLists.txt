fw_layer(fusion
  SOURCES checks.cpp cost.cpp grouping.cpp index_map.cpp layout.cpp materialize.cpp
          piecewise.cpp placement.cpp plan.cpp prologues.cpp reasons.cpp
  USES graph)
