fw_layer(graph USES sym)
