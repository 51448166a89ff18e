/* Many programs include the driver API's header and use none of it. The CPU back end has no driver
 * API, so those that do use it fail to compile. */
#ifndef KB_CUDA_H
#define KB_CUDA_H

#include <stdint.h>

#include "cuda_runtime.h"

#define CUDA_VERSION CUDART_VERSION

#endif
