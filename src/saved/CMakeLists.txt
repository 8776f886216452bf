fw_layer(saved USES file runtime
  SOURCES batch.cpp
          buffer_pool.cpp constraints.cpp decoder_ports.cpp model.cpp page_pool.cpp prediction.cpp sampling.cpp scores.cpp search.cpp
          session.cpp slots.cpp)
# scores.cpp must give the same bits on CPUs with and without fused multiply-adds.
target_compile_options(fw_saved PRIVATE -ffp-contract=off)
