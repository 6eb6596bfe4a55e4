cua_add_layer(report cua_format)
