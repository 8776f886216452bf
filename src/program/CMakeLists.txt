fw_layer(program USES base abi)
