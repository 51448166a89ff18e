/* The addresses of an image's variables. */
#include "backend/cuda/cuda.h"

static const char ACTION[] = "finding a variable";

typedef struct answer { /* The driver's, about a variable. */
    int status;
    void *address;
    size_t size;
} answer;

/* Looks for a variable in the CUmodule of the kernel whose stub is at `stub`. */
static kb_error *ask_module(const kb_image *image, size_t stub, const char *symbol, answer *out)
{
    void *function, *module;
    KB_TRY(kb_cuda_stub_function(image, stub, &function));
    KB_TRY(kb_cuda_check(kb_cuda.function_module(&module, function), ACTION));
    out->status = kb_cuda.module_global(&out->address, &out->size, module, symbol);
    return NULL;
}

/* Searches the CUmodules inside host code, which is the only way to reach a device function's
 * statics. Any of a module's kernels leads to it, so builds add empty ones: see KB_ANCHOR_KERNEL. A
 * bundle has no such kernel, but its statics are used only if it has a kernel of its own. */
static kb_error *ask_modules(const kb_image *image, const char *symbol, answer *out)
{
    const kb_binary *binary = image->library.binary;
    bool has_anchor = false;
    KB_EACH (anchor, binary->shared_symbols) {
        if (!kb_starts_with(anchor->name, KB_ANCHOR_KERNEL)) continue;
        has_anchor = true;
        KB_TRY(ask_module(image, anchor->address, symbol, out));
        if (out->status != KB_CUDA_ERROR_NOT_FOUND) return NULL;
    }
    KB_EACH (signature, binary->interface.signatures)
        if (!has_anchor && (signature->flags & KB_SIGNATURE_KERNEL) && signature->address)
            return ask_module(image, signature->address, symbol, out);
    return NULL;
}

static kb_error *ask_driver(const kb_image *image, const kb_global *global, void **out_address)
{
    answer found = {KB_CUDA_ERROR_NOT_FOUND};
    if (!image->kernels)
        KB_TRY(ask_modules(image, global->symbol, &found));
    else
        found.status =
            (global->flags & KB_GLOBAL_MANAGED ? kb_cuda.library_managed : kb_cuda.library_global)(
                &found.address, &found.size, image->kernels, global->symbol);
    int status = found.status;
    *out_address = status ? NULL : found.address;
    if (status == KB_CUDA_ERROR_NOT_FOUND && (global->flags & KB_GLOBAL_LOCAL)) return NULL;
    if (!status && found.size < global->type->size)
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
