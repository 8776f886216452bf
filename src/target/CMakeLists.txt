fw_layer(target SOURCES target.cpp USES base format)
