/* The addresses of an image's variables. */
#include "backend/cuda/cuda.h"

static const char ACTION[] = "finding a variable";

/* Finds the CUmodule inside host code, which is the only way to reach a device function's statics.
 * Any of its kernels leads to it, so builds add an empty one, KB_ANCHOR_KERNEL. A bundle has no
 * such kernel, but its statics are used only if it has a kernel of its own. */
static kb_error *find_module(const kb_image *image, void **out)
{
    const kb_host_code *library = &image->library;
    const kb_shared_symbol *anchor =
        kb_shared_symbol_named(&library->binary->shared_symbols, KB_ANCHOR_KERNEL);
    size_t stub = anchor ? anchor->address : 0;
    KB_EACH (signature, library->binary->interface.signatures)
        if (!stub && (signature->flags & KB_SIGNATURE_KERNEL)) stub = signature->address;
    void *function;
    *out = NULL;
    if (!stub) return NULL;
    KB_TRY(kb_cuda_stub_function(image, stub, &function));
    return kb_cuda_check(kb_cuda.function_module(out, function), ACTION);
}

static kb_error *ask_driver(const kb_image *image, const kb_global *global, void **out_address)
{
    size_t size = 0;
    void *module = NULL;
    if (!image->kernels) KB_TRY(find_module(image, &module));
    int status = module ? kb_cuda.module_global(out_address, &size, module, global->symbol)
                 : !image->kernels ? KB_CUDA_ERROR_NOT_FOUND
                 : global->flags & KB_GLOBAL_MANAGED
                     ? kb_cuda.library_managed(out_address, &size, image->kernels, global->symbol)
                     : kb_cuda.library_global(out_address, &size, image->kernels, global->symbol);
    if (status) *out_address = NULL;
    if (status == KB_CUDA_ERROR_NOT_FOUND && (global->flags & KB_GLOBAL_LOCAL)) return NULL;
    if (!status && size < global->type->size)
        return kb_errorf(KB_ERR_UNSUPPORTED, "%s is smaller on the device than described",
                         global->name);
    return kb_cuda_check(status, ACTION);
}

kb_error *kb_cuda_variable(kb_image *image, const kb_global *global, void **out_address)
{
    if (!image->kernels) *out_address = image->library.base + global->address;
    if (!(global->flags & KB_GLOBAL_DEVICE)) return NULL;
    int mode = kb_cuda_relax_capture();
    kb_error *err =
        image->kernels || (global->flags & KB_GLOBAL_LOCAL)
            ? ask_driver(image, global, out_address)
            : kb_cuda_runtime_check(
                  image,
                  image->library.exports->variable(
                      *out_address, global->flags & KB_GLOBAL_MANAGED ? 1 : 0, out_address),
                  ACTION);
    kb_cuda_restore_capture(mode);
    return err;
}
