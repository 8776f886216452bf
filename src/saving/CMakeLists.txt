fw_layer(saving USES frozen saved SOURCES file_builder.cpp)
