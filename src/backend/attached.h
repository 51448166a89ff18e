/* A library that was built elsewhere, once it is loaded. Its binary holds only the code that calls
 * it. It is never unloaded, since nothing tells what threads or handlers it has left behind. */
#ifndef KB_BACKEND_ATTACHED_H
#define KB_BACKEND_ATTACHED_H

#include "base/os.h"
#include "reflect/elf.h"

typedef struct kb_attached {
    kb_os_library *code;
    bool uses_cuda;
    /* From its CUDA runtime; NULL if that is static and its symbols were stripped. */
    int (*take_error)(void);
    const char *(*error_text)(int status);
    int (*get_kernel)(void **out_kernel, const void *stub);
} kb_attached;

/* Finds the runtime's functions, and makes the library's exit(), abort() and assert() fail the call
 * in progress, if there is one. `debug` has its private symbols. */
kb_error *kb_attach(kb_attached *attached, const kb_elf *elf, const kb_elf *debug);

#endif
