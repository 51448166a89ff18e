/* The static variables of device functions. Debug information gives them no symbol, so they are
 * listed from the PTX, as plain bytes: only so that a template's instances can share them. */
#ifndef KB_BUILD_STATICS_H
#define KB_BUILD_STATICS_H

#include "build/job.h"
#include "reflect/elf.h"
#include "reflect/ptx.h"

/* If `cubin` is not NULL, those that it lacks are left out. */
void kb_list_device_statics(kb_job *job, size_t unit, const kb_ptx *ptx, const kb_elf *cubin);

#endif
