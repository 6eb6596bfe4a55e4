cua_add_layer(driver cua_base cuda_headers)
