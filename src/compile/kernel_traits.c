#include "compile/kernel_traits.h"

#include <stdlib.h>

#include "reflect/demangle.h"
#include "reflect/ptx.h"

/* Whether `symbol` is this signature's kernel. Linking device code adds a prefix to static kernels,
 * and mangles unnamed namespaces differently, so the demangled names are compared too. */
static bool is_signature_of(kb_arena *arena, const kb_signature *signature, const char *symbol)
{
    symbol = kb_without_file_prefix(symbol);
    return kb_equal(signature->symbol, symbol) ||
           (*signature->symbol && kb_equal(signature->name, kb_demangled_name(arena, symbol)));
}

typedef KB_LIST(kb_signature *) matches;

static matches signatures_of(kb_job *job, const kb_map *by_symbol, const char *symbol)
{
    matches found = {0};
    kb_signature *exact = kb_map_get(by_symbol, symbol);
    if (exact) KB_APPEND(job->arena, found, exact);
    for (size_t i = 0; !exact && i < job->binary.interface.signatures.count; i++) {
        kb_signature *signature = &job->binary.interface.signatures.items[i];
        if ((signature->flags & KB_SIGNATURE_KERNEL) &&
            is_signature_of(job->arena, signature, symbol))
            KB_APPEND(job->arena, found, signature);
    }
    return found;
}

void kb_note_kernels(kb_job *job, const char *ptx, const char *log)
{
    static const char heading[] = "Function properties for ", before_spills[] = " stack frame, ";
    job->binary.cuda_version = kb_ptx_cuda_version(ptx);
    job->binary.interface.texture_reads = kb_ptx_texture_reads(job->arena, ptx);
    kb_map by_symbol = {0};
    KB_EACH (signature, job->binary.interface.signatures)
        *kb_map_at(job->arena, &by_symbol, signature->symbol) = signature;
    kb_ptx_traits_list traits = kb_ptx_kernel_traits(job->arena, ptx);
    uint32_t of_any = 0;
    KB_EACH (each, traits) {
        matches found = signatures_of(job, &by_symbol, each->kernel);
        KB_EACH (signature, found) (*signature)->flags |= each->flags;
        of_any |= each->flags;
    }
    KB_EACH (signature, job->binary.interface.signatures) /* A launcher may start any kernel. */
        if (!(signature->flags & KB_SIGNATURE_KERNEL))
            signature->flags |= of_any & (KB_SIGNATURE_FETCHES | KB_SIGNATURE_SAMPLES);
    while ((log = strstr(log, heading))) {
        log += strlen(heading);
        const char *spills = strstr(log, before_spills);
        size_t bytes = spills ? strtoull(spills + strlen(before_spills), NULL, 10) : 0;
        if (!bytes) continue;
        matches found =
            signatures_of(job, &by_symbol, kb_copy(job->arena, log, strcspn(log, "\r\n")));
        KB_EACH (signature, found) /* With several architectures, keep the largest spill. */
            if (bytes > (*signature)->spill_bytes) (*signature)->spill_bytes = bytes;
    }
}
