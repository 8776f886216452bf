fw_layer(sym USES base format)
