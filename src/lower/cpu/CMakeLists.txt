fw_layer(lower_cpu
  SOURCES attention.cpp block.cpp few_rows.cpp loops.cpp map.cpp matmul.cpp prefetch.cpp rows.cpp
          schedule.cpp tile.cpp traffic.cpp
  USES lower target)
