fw_layer(kernel
  SOURCES builder.cpp index.cpp ir.cpp matrices.cpp value.cpp
  USES sym abi)
