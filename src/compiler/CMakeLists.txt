fw_layer(compiler
  SOURCES arena.cpp assemble.cpp code_cache.cpp compiler.cpp footprint.cpp formulas.cpp
          launches.cpp memory_plan.cpp report.cpp
  USES passes lower_cpu backend_cpu
  LINKS Threads::Threads)
