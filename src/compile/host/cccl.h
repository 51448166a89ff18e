/* Thrust, CUB and libcu++ on the CPU. */
#pragma once

#include "compile/host/host_code.h"

/* Provides each header of theirs that the source names. Call it after the stand-in headers are
 * written: it replaces some. */
kb_error *kb_cccl_provide(kb_host_build *build);
