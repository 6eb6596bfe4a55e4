cua_add_layer(report cua_core cua_format)
