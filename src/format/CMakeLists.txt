cua_add_layer(format cua_base)
