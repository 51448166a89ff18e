/* Passes each use of an image to its engine, or to the graph that is being captured. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/engine.h"

kb_error *kb_cpu_load(const kb_binary *binary, int ordinal, bool in_call, kb_image *first_build,
                      kb_image **out)
{
    (void)ordinal, (void)in_call;
    const kb_engine *engine =
        kb_binary_is_emulated(binary) ? &kb_engine_emulated : &kb_engine_native;
    KB_TRY(engine->load(binary, first_build, out));
    (*out)->engine = engine;
    return NULL;
}

kb_error *kb_cpu_share(kb_image *image, const kb_shared_symbol *shared, void *address)
{
    return kb_host_share(&image->library, shared, address);
}

void kb_cpu_destroy(kb_image *image) { image->engine->destroy(image); }

kb_error *kb_cpu_prepare(kb_entry *entry) { return entry->image->engine->prepare(entry); }

kb_error *kb_cpu_variable(kb_image *image, const kb_global *global, void **out_address)
{
    return image->engine->variable(image, global, out_address);
}

kb_error *kb_cpu_launch(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                        void **args)
{
    KB_TRY(kb_check_shape(shape, entry));
    return scope->capturing ? kb_cpu_record(scope, (kb_step){KB_STEP_LAUNCH, entry, *shape, args})
                            : entry->image->engine->run(scope, entry, shape, args, NULL);
}

kb_error *kb_cpu_call_function(const kb_scope *scope, const kb_entry *entry, void **args,
                               void *result)
{
    return scope->capturing ? kb_cpu_record(scope, (kb_step){KB_STEP_CALL, entry, .args = args})
                            : entry->image->engine->run(scope, entry, NULL, args, result);
}

int kb_cpu_resident_blocks(int threads, size_t shared_bytes)
{
    if (threads < 1 || threads > KB_CPU_MAX_THREADS) return 0;
    size_t blocks = kb_least(KB_CPU_THREADS_PER_PROCESSOR / kb_round_up((size_t)threads, 32),
                             KB_CPU_BLOCKS_PER_PROCESSOR);
    return (int)(shared_bytes ? kb_least(blocks, KB_CPU_MAX_SHARED / shared_bytes) : blocks);
}
