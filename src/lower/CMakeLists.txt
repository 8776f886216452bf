fw_layer(lower USES fusion kernel)
