fw_layer(target USES base format)
