cua_add_layer(config cua_base)
