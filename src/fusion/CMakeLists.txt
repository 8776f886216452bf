fw_layer(fusion USES graph)
