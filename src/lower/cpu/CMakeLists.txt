fw_layer(lower_cpu
  SOURCES attention.cpp bands.cpp block.cpp check.cpp convolution.cpp few_rows.cpp job.cpp map.cpp
          matmul.cpp operand.cpp peak.cpp prefetch.cpp repeat.cpp rows.cpp scan.cpp scatter.cpp
          schedule.cpp slab_matmul.cpp slabs.cpp sort.cpp subnormals.cpp tile.cpp winograd.cpp
  USES lower target)
