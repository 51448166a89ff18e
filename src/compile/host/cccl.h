/* Thrust, CUB and libcu++ (together, NVIDIA's CCCL) for the CPU back end. */
#pragma once

#include "compile/host/host_code.h"

/* Provides each CCCL header that the source includes. Call it after writing the guest code, since
 * it overwrites some stand-ins. */
kb_error *kb_cccl_provide(kb_host_build *build);
