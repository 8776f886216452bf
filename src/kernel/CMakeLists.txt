fw_layer(kernel
  SOURCES access.cpp builder.cpp dots.cpp hopper.cpp index.cpp ir.cpp matrices.cpp threads.cpp
          value.cpp
  USES sym abi)
