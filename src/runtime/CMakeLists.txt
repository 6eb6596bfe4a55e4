cua_add_layer(runtime cua_monitor cua_driver cua_core)
