cua_add_layer(capture cua_base)
