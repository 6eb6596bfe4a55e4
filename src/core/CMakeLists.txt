cua_add_layer(core cua_base)
