/* All of CUB that the CPU has. compile/host/cccl.c makes CUB's other headers come to this one. */
#ifndef KB_CUB_CUH
#define KB_CUB_CUH

#include "block/block_load.cuh"
#include "block/block_reduce.cuh"
#include "block/block_scan.cuh"
#include "device/device_radix_sort.cuh"
#include "device/device_reduce.cuh"
#include "device/device_scan.cuh"
#include "unsupported.cuh"

#endif
