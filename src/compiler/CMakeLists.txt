fw_layer(compiler USES passes lower_cpu backend_cpu)
