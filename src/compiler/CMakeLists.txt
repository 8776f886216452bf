fw_layer(compiler
  SOURCES arena.cpp assemble.cpp batch_invariance.cpp cache_key.cpp code_cache.cpp compiler.cpp
          disk_cache.cpp footprint.cpp formulas.cpp launches.cpp memory_plan.cpp report.cpp
          short_axes.cpp
  USES passes lower_cpu lower_cuda backend_cpu backend_cuda file
  LINKS Threads::Threads)

# The disk cache tells builds apart by it.
target_link_options(fw_compiler INTERFACE LINKER:--build-id)
