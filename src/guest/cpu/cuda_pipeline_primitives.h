/* One thread's asynchronous copies. Each may end at any time before its wait, so it ends at once.
 */
#ifndef _CUDA_PIPELINE_PRIMITIVES_H_
#define _CUDA_PIPELINE_PRIMITIVES_H_

#include "cuda_runtime.h"

/* The last `zeros` bytes are cleared, and not read. */
inline void __pipeline_memcpy_async(void *to, const void *from, size_t size, size_t zeros = 0)
{
    memcpy(to, from, size - zeros);
    memset((char *)to + size - zeros, 0, zeros);
}

inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(size_t) {}

#endif
