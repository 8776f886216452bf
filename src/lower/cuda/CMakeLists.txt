fw_layer(lower_cuda
  SOURCES attention.cpp hopper_epilogue.cpp hopper_gemm.cpp hopper_operand.cpp hopper_strided.cpp
          job.cpp map.cpp matmul.cpp rows.cpp scatter.cpp schedule.cpp sums.cpp tile.cpp
  USES lower target)
