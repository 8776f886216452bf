fw_layer(passes USES graph interp)
