#include <stdlib.h>

#include "build/join.h"
#include "build/nvrtc.h"
#include "build/statics.h"
#include "reflect/describe.h"
#include "reflect/ptx.h"

#define SEEN_PREFIX "__kb_seen_"
#define TYPE_PREFIX "__kb_type_"

const char kb_nvrtc_marks_on[] = "#define __KB_SEEN(n) __device__ char " SEEN_PREFIX "##n;\n"
                                 "#define __KB_TYPE(n, T) __global__ void " TYPE_PREFIX
                                 "##n(T *__p, char (*__a)[alignof(T)]) { *(T **)__a = __p + 1; }\n";
const char kb_nvrtc_marks_off[] = "#define __KB_SEEN(n)\n#define __KB_TYPE(n, T)\n";

/* A plain kernel needs no mark: the compiler describes it. */
static bool needs_seen_mark(const kb_decl *decl)
{
    if (decl->kind != KB_DECL_FUNCTION || kb_decl_is_device_only(decl)) return false;
    if (decl->flags & KB_DECL_HOST) return true;
    /* NVRTC takes no host function, so a macro must hide a qualifier: maybe __global__. */
    if (!(decl->flags & KB_DECL_GLOBAL) && !strstr(decl->result, "void")) return false;
    return (decl->flags & KB_DECL_TEMPLATE) || !(decl->flags & KB_DECL_DEFINED);
}

void kb_nvrtc_mark(kb_job *job, size_t file, kb_edits *edits)
{
    KB_EACH (decl, job->outline.decls) {
        size_t number = (size_t)(decl - job->outline.decls.items);
        if (decl->first->file != file) continue;
        if (needs_seen_mark(decl))
            kb_edit_insert(job->arena, edits, decl->first->text,
                           kb_format(job->arena, "__KB_SEEN(%zu) ", number));
        if (decl->kind == KB_DECL_TYPE && !(decl->flags & KB_DECL_TEMPLATE))
            kb_edit_insert(
                job->arena, edits, kb_token_end(decl->last),
                kb_format(job->arena, " __KB_TYPE(%zu, %s)", number, kb_unqualified(decl->name)));
    }
}

typedef struct description {
    kb_job *job;
    kb_ptx ptx;
    kb_elf cubin;
    kb_describer dwarf;
    kb_joiner joiner;
} description;

static const kb_ptx_symbol *symbol_of(const description *d, const kb_die *die)
{
    bool declares = (die->tag == DW_TAG_FUNCTION || die->tag == DW_TAG_VARIABLE) && die->symbol;
    return declares ? kb_map_get(&d->ptx.symbols, die->symbol) : NULL;
}

static void read_marks(description *d)
{
    kb_arena *arena = d->job->arena;
    const kb_decls *decls = &d->job->outline.decls;
    const kb_die **marks = kb_alloc(arena, decls->count, sizeof(kb_die *));
    KB_EACH (die, d->dwarf.dwarf.dies) {
        const char *name =
            symbol_of(d, die) ? kb_unqualified(kb_demangled_name(arena, die->symbol)) : "";
        size_t number = kb_name_in(name, SEEN_PREFIX "* " TYPE_PREFIX "*")
                            ? strtoul(strrchr(name, '_') + 1, NULL, 10)
                            : SIZE_MAX;
        if (number < decls->count) marks[number] = die;
    }
    /* In source order, so that a member has its alignment before the struct that holds it. */
    KB_EACH (decl, *decls) {
        const kb_die *mark = marks[decl - decls->items];
        bool may_be_kernel = decl->kind == KB_DECL_FUNCTION && !kb_decl_is_device_only(decl) &&
                             !needs_seen_mark(decl);
        if (mark || may_be_kernel ||
            (decl->kind == KB_DECL_TYPE && (decl->flags & KB_DECL_TEMPLATE)))
            kb_join_declare(&d->joiner, decl, 0);
        if (!mark || decl->kind != KB_DECL_TYPE) continue;
        kb_signature probe = kb_describe_function(&d->dwarf, mark);
        if (probe.params.count != 2 || !probe.params.items[0].type->element ||
            !probe.params.items[1].type->element)
            continue;
        kb_type *type = (kb_type *)probe.params.items[0].type->element;
        type->alignment = probe.params.items[1].type->element->count;
        kb_join_add_type(&d->joiner, decl, type);
    }
}

/* A struct that no code looks into has no members here, and one with no mark may have an
 * alignment that does not show. nvcc's host pass has both. */
static bool is_hidden_struct(const description *d, const kb_type *type)
{
    bool is_pointed_to = type->element;
    while (type->element) type = type->element;
    if (is_pointed_to && type->kind == KB_KIND_STRUCT && d->job->outline.sets_alignment &&
        !kb_map_get(&d->joiner.type_names, type->name))
        return true;
    return (type->flags & KB_TYPE_INCOMPLETE) && !kb_starts_with(type->name, "CU");
}

static kb_error *add_kernel(description *d, const kb_die *die, const kb_ptx_symbol *entry)
{
    kb_arena *arena = d->job->arena;
    kb_signature signature = kb_describe_function(&d->dwarf, die);
    const char *arguments = signature.full_name + strlen(signature.name);
    signature.symbol = entry->name;
    signature.name = kb_demangled_name(arena, entry->name);
    signature.full_name = kb_format(arena, "%s%s", signature.name, arguments);
    signature.flags |= KB_SIGNATURE_KERNEL;
    bool agrees = signature.params.count == entry->params.count;
    for (size_t i = 0; agrees && i < signature.params.count; i++) {
        kb_type *type = (kb_type *)signature.params.items[i].type;
        agrees = type->size == entry->params.items[i].size;
        if (entry->params.items[i].alignment > type->alignment)
            type->alignment = entry->params.items[i].alignment;
        if (is_hidden_struct(d, type) && kb_find_nvcc(arena)) agrees = false;
    }
    if (!agrees)
        return kb_errorf(KB_ERR_COMPILE, "NVRTC's description of %s is incomplete",
                         signature.full_name);
    kb_join_add_function(&d->joiner, signature,
                         kb_join_find_function(&d->joiner, &signature, die->line, 0));
    return NULL;
}

static void add_variable(description *d, const kb_die *die, const kb_ptx_symbol *symbol)
{
    const char *name = kb_demangled_name(d->job->arena, symbol->name);
    if (kb_starts_with(symbol->name, "_ZZ")) return; /* A function's static. */
    bool is_probes = kb_starts_with(name, KB_PROBE_VALUE), is_users = is_probes;
    KB_EACH (file, d->job->program->snapshot.files)
        is_users = is_users || strstr(file->text, kb_unqualified(name));
    /* A constexpr is no variable, though NVRTC may give it a place. */
    KB_EACH (decl, d->job->outline.decls)
        if (kb_equal(decl->name, name) && !(decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT)) &&
            (decl->flags & KB_DECL_CONSTEXPR))
            return;
    if (!is_users || !kb_elf_symbol_named(&d->cubin, symbol->name)) return;
    bool is_fixed = is_probes || kb_describe_is_const(&d->dwarf, die->type);
    uint32_t flags = symbol->flags | (is_fixed ? KB_GLOBAL_READ_ONLY : 0);
    KB_APPEND(d->job->arena, d->job->binary.interface.globals,
              {name, symbol->name, kb_describe_type(&d->dwarf, die->type), flags});
}

kb_error *kb_nvrtc_describe(kb_job *job, const char *debug_ptx)
{
    description d = {job, kb_ptx_parse(job->arena, debug_ptx), .joiner = {job}};
    KB_TRY(kb_elf_parse(job->arena, job->binary.cubin, &d.cubin));
    KB_TRY(kb_describer_init(job->arena, &d.ptx.sections, &d.dwarf));
    read_marks(&d);
    KB_EACH (die, d.dwarf.dwarf.dies) {
        const kb_ptx_symbol *symbol = symbol_of(&d, die);
        if (!symbol || strstr(symbol->name, TYPE_PREFIX)) continue;
        if (symbol->is_kernel)
            KB_TRY(add_kernel(&d, die, symbol));
        else
            add_variable(&d, die, symbol);
    }
    /* A plain function that was not described stands under a false #if. */
    KB_EACH (declared, d.joiner.all) (*declared)->is_built |= !needs_seen_mark((*declared)->decl);
    kb_join_finish(&d.joiner);
    kb_list_device_statics(job, 0, &d.ptx, &d.cubin);

    KB_EACH (variable, d.ptx.variables) {
        const char *wanted = (*variable)->initializer;
        size_t probe = kb_probe_number((*variable)->name);
        if (probe == SIZE_MAX) continue;
        if (!wanted || !kb_interface_find(&job->binary.interface, wanted))
            return kb_errorf(KB_ERR_COMPILE, "a host function needs nvcc");
        kb_probe_answer(job->arena, &job->binary.interface, probe, wanted);
    }
    return NULL;
}
