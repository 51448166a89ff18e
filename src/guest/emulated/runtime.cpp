/* CUDA's runtime API for the emulator, compiled once against the installed CUDA headers. Device
 * memory is the host's, and all work is finished when its call returns. What cannot be done
 * faithfully is left out or refused, and never approximated. */
#include "runtime/arrays.h"
#include "runtime/device.h"
#include "runtime/errors.h"
#include "runtime/kernels.h"
#include "runtime/memory.h"
#include "runtime/pools.h"
#include "runtime/streams.h"
#include "runtime/textures.h"
