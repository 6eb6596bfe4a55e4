/* thread.h: background threads that the host program does not notice. */
#pragma once

#include <stdbool.h>

/* Starts a detached thread with every signal blocked, so that none meant for the program lands on
 * it. `name` has at most 15 characters. */
bool cua_thread_start(const char *name, void *(*run)(void *), void *argument);
