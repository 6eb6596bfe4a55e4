/* descriptor.h: passes an open file to another process, with one number beside it. */
#pragma once

#include "base/server.h"

bool cua_descriptor_send(const cua_socket *link, int fd, uint64_t number);

/* Returns the new descriptor, which closes on exec, or -1. */
int cua_descriptor_receive(const cua_socket *link, uint64_t *number);
