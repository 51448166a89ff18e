/* The threads that share out a launch's blocks. They start at first need, and anew after a fork. */
#ifndef KB_BACKEND_CPU_POOL_H
#define KB_BACKEND_CPU_POOL_H

#include "backend/cpu/block.h"

/* Returns when every block has run. The caller works too, and alone if the pool is taken. */
kb_error *kb_pool_run(const kb_guest_shape *shape, kb_guest_row_function *function,
                      const void *closure);

#endif
