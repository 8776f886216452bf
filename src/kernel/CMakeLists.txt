fw_layer(kernel
  SOURCES builder.cpp index.cpp ir.cpp value.cpp
  USES sym abi)
