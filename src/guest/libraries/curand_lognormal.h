/* curand_kernel.h has everything that the CPU back end offers under this name. */
#include "curand_kernel.h"
