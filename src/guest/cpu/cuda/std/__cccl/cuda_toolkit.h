/* NVIDIA's libcu++ would take the stand-in headers for a toolkit, and use the driver's API. */
#include_next <cuda/std/__cccl/cuda_toolkit.h>

#undef _CCCL_HAS_CTK
#define _CCCL_HAS_CTK() 0
