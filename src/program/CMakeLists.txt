fw_layer(program USES base abi SOURCES validate.cpp)
