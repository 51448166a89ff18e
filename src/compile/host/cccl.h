/* Thrust, CUB and libcu++ on the CPU. */
#ifndef KB_BUILD_CCCL_H
#define KB_BUILD_CCCL_H

#include "compile/host/host_code.h"

/* Provides each header of theirs that the source names. Call it after the stand-in headers are
 * written: it replaces some. */
kb_error *kb_cccl_provide(kb_host_build *build);

#endif
