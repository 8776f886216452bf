fw_layer(base)
