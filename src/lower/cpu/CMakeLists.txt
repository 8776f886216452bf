fw_layer(lower_cpu
  SOURCES amx.cpp amx_matmul.cpp attention.cpp attention_gradient.cpp bfloat16_pairs.cpp block.cpp
          check.cpp convolution.cpp depthwise.cpp fixed_point.cpp fixed_point_gemm.cpp
          flash_attention.cpp flash_decoding.cpp gemm.cpp gemm_blocking.cpp gemv.cpp job.cpp
          key_bounds.cpp map.cpp matmul.cpp microkernel.cpp operand.cpp packed_matmul.cpp
          packed_weight.cpp paged_attention.cpp paired_attention.cpp peak.cpp pieces.cpp
          plain_sums.cpp prefetch.cpp radix_sort.cpp repeat.cpp rows.cpp scan.cpp scatter.cpp
          schedule.cpp scores.cpp segments.cpp sort.cpp subnormals.cpp winograd.cpp
  USES lower target)
