/* The stand-in for TensorFlow's headers, and for the Eigen that comes with them. Each of their
 * names leads here or to kb_gpu_helpers.h: see src/compile/host/stand_ins.c. */
#pragma once

#include <kb_standard.h>

#include "kb_registry.h"
