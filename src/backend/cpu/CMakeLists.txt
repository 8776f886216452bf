fw_layer(backend_cpu USES kernel target program)
