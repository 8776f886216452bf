fw_layer(kernel USES sym abi)
