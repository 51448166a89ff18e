/* cuda_runtime.h has everything that the CPU back end offers under this name. */
#include "cuda_runtime.h"
