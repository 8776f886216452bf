fw_layer(compiler
  SOURCES arena.cpp assemble.cpp code_cache.cpp compiler.cpp formulas.cpp memory_plan.cpp
  USES passes lower_cpu backend_cpu
  LINKS Threads::Threads)
