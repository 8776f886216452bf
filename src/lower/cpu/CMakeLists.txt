fw_layer(lower_cpu USES lower target)
