/* Compares how the two compilers lay out what the halves share. They read different headers, so a
 * difference is possible, and it would give wrong results with no error. */
#include "compile/halves/halves.h"
#include "guest/cuda/device_code.h"
#include "reflect/describe.h"

typedef struct comparison {
    kb_arena *arena;
    kb_map compared; /* The pairs of structs so far, since a struct may point to itself. */
} comparison;

/* Returns the name of a type inside `host` that `device` lays out differently, or NULL. NVRTC's
 * DWARF has no members for a struct whose members no device code uses. */
static const char *difference(comparison *c, const kb_type *host, const kb_type *device)
{
    if (!host || !device || host->kind == KB_KIND_OPAQUE || device->kind == KB_KIND_OPAQUE)
        return NULL;
    if (host->size != device->size) return host->name;
    if (host->kind != KB_KIND_STRUCT || device->kind != KB_KIND_STRUCT)
        return difference(c, host->element, device->element);
    if (!kb_set_add(c->arena, &c->compared,
                    kb_format(c->arena, "%p %p", (void *)host, (void *)device)))
        return NULL;
    size_t unmatched = 0; /* Base classes may repeat a name, so match the members in order. */
    KB_EACH (ours, host->members)
        for (size_t i = unmatched; i < device->members.count; i++) {
            const kb_member *theirs = &device->members.items[i];
            if (!kb_equal(ours->name, theirs->name)) continue;
            if (i != unmatched++ || ours->bit_size != theirs->bit_size ||
                8 * ours->offset + ours->bit_offset != 8 * theirs->offset + theirs->bit_offset)
                return host->name;
            const char *inner = difference(c, ours->type, theirs->type);
            if (inner) return inner;
            break;
        }
    return NULL;
}

static const char *difference_in_kernel(comparison *c, const kb_signature *host,
                                        const kb_ptx_symbol *entry, kb_describer *dwarf,
                                        const kb_die *die)
{
    if (!entry || host->params.count != entry->params.count) return host->name;
    kb_signature device = die ? kb_describe_function(dwarf, die) : (kb_signature){0};
    for (size_t i = 0; i < host->params.count; i++) {
        const kb_type *type = host->params.items[i].type;
        if (type->size && type->size != entry->params.items[i].size) return type->name;
        const char *inner = device.params.count == host->params.count
                                ? difference(c, type, device.params.items[i].type)
                                : NULL;
        if (inner) return inner;
    }
    return NULL;
}

kb_error *kb_piece_compare_layouts(kb_job *job, const kb_piece *piece)
{
    const kb_interface *interface = &job->binary.interface;
    comparison c = {job->arena};
    kb_ptx code = kb_ptx_parse(job->arena, piece->ptx),
           types = kb_ptx_parse(job->arena, piece->types_ptx);
    kb_describer dwarf = {0};
    kb_map dies = {0}, signatures = {0};
    if (*piece->types_ptx && !types.sections.info.size)
        return KB_NEEDS_NVCC("classes that this NVRTC does not describe");
    if (*piece->types_ptx) KB_TRY(kb_describer_init(job->arena, &types.sections, &dwarf));
    KB_EACH (die, dwarf.dwarf.dies)
        if (die->symbol) *kb_map_at(job->arena, &dies, die->symbol) = die;
    KB_EACH (signature, interface->signatures)
        if (signature->address) *kb_map_at(job->arena, &signatures, signature->symbol) = signature;
    KB_EACH (twin, piece->twins) {
        const kb_ptx_symbol *symbol = kb_map_get(&code.symbols, twin->name);
        const kb_signature *signature = kb_map_get(&signatures, twin->symbol->name);
        const kb_die *die = kb_map_get(&dies, twin->name);
        const char *name = NULL;
        if (twin->kind == KB_TWIN_KERNEL) {
            if (signature) name = difference_in_kernel(&c, signature, symbol, &dwarf, die);
        } else if (!symbol || symbol->size != twin->symbol->size) {
            name = kb_demangled_name(job->arena, twin->name);
        } else {
            KB_EACH (global, interface->globals)
                if (!name && die && kb_equal(global->symbol, twin->symbol->name))
                    name = difference(&c, global->type, kb_describe_type(&dwarf, die->type));
        }
        if (name)
            return KB_NEEDS_NVCC("%s, whose layout differs between host and device code", name);
    }
    return NULL;
}
