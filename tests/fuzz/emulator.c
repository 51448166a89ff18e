/* Loads PTX, and runs each kernel briefly under the checker, which confines it to known memory. */
#include "emulator/emulator.h"

#include "fuzz.h"
#include "ptx/unit.h"

enum { LARGEST = 1 << 16, MOST_POLLS = 4 };

static void no_allocations(const void *address, kb_emu_area out[2])
{
    (void)address;
    out[0] = out[1] = (kb_emu_area){0};
}

static kb_error *fetch(const kb_guest_fetch *what, unsigned out[4])
{
    return (void)what, (void)out, NULL;
}

static kb_error *interruption(void *polls)
{
    return ++*(int *)polls > MOST_POLLS ? kb_errorf(KB_ERR_DEVICE, "interrupted") : NULL;
}

static void *allocate(void *polls, size_t size) { return (void)polls, (void)size, NULL; }

static bool release(void *polls, void *memory) { return (void)polls, (void)memory, false; }

static void run(kb_arena *arena, kb_emu_kernel *kernel)
{
    static const kb_emu_host host = {no_allocations, fetch, interruption, allocate, release};
    const kb_emu_facts *facts;
    if (!kernel || !kb_succeeded(kb_emu_describe(kernel, &facts))) return;
    kb_emu_area array = {(uintptr_t)kb_alloc(arena, 1, 1024), 1024, KB_EMU_ARGUMENT};
    void **args = kb_alloc(arena, facts->param_count, sizeof *args);
    for (size_t i = 0; i < facts->param_count; i++) {
        if (facts->param_sizes[i] > LARGEST) return;
        uint64_t *word = args[i] = kb_alloc(arena, 1, facts->param_sizes[i] + sizeof *word);
        *word = facts->param_sizes[i] < sizeof *word ? 3 : array.start;
    }
    kb_error_free(kb_emu_run(&(kb_emu_launch){kernel,
                                              {{2, 1, 1}, {40, 1, 1}, 256},
                                              .args = args,
                                              .is_checked = true,
                                              &array,
                                              1,
                                              .host = &host,
                                              &(int){0}}));
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    const char *text = (const char *)input.data;
    kb_ptx_unit unit;
    kb_emu_image *image;
    KB_TRY(kb_ptx_read(arena, text, &unit));
    KB_EACH (variable, unit.variables)
        if ((*variable)->size > LARGEST) return NULL;
    KB_TRY(kb_emu_load(&text, 1, &image));
    KB_EACH (routine, unit.routines) run(arena, kb_emu_find_kernel(image, 0, (*routine)->name));
    kb_emu_unload(image);
    return NULL;
}
