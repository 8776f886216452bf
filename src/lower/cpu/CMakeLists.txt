fw_layer(lower_cpu
  SOURCES amx.cpp amx_matmul.cpp attention.cpp block.cpp check.cpp convolution.cpp gemm.cpp
          gemm_blocking.cpp gemv.cpp job.cpp map.cpp matmul.cpp microkernel.cpp operand.cpp
          packed_weight.cpp peak.cpp prefetch.cpp repeat.cpp rows.cpp scan.cpp scatter.cpp
          schedule.cpp sort.cpp subnormals.cpp winograd.cpp
  USES lower target)
