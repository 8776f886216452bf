fw_layer(program USES base abi SOURCES formula.cpp validate.cpp)
