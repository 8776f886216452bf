fw_layer(interp USES graph)
