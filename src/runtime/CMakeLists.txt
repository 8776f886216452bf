fw_layer(runtime USES program)
