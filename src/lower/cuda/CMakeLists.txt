fw_layer(lower_cuda
  SOURCES attention.cpp job.cpp map.cpp matmul.cpp rows.cpp scatter.cpp schedule.cpp sums.cpp tile.cpp
  USES lower target)
