fw_layer(base SOURCES cpu.cpp)
