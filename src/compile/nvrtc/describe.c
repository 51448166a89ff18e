/* Reads the interface from NVRTC's debug PTX, helped by added declarations ("marks", nvrtc.h). */
#include <stdlib.h>

#include "compile/emulated/emulated.h"
#include "compile/nvrtc/nvrtc.h"
#include "compile/nvrtc/passes.h"
#include "compile/signatures.h"
#include "compile/toolchain.h"
#include "compile/variable_traits.h"
#include "reflect/describe.h"
#include "reflect/ptx.h"

#define SEEN_PREFIX "__kb_seen_"
#define TYPE_PREFIX "__kb_type_"

/* Whether to add a variable that shows if `decl` survived #if. A plain kernel's DWARF shows it. */
static bool needs_seen_mark(const kb_decl *decl)
{
    if (decl->kind != KB_DECL_FUNCTION || kb_decl_is_device_only(decl)) return false;
    if (decl->flags & KB_DECL_HOST) return true;
    if (decl->flags & KB_DECL_MEMBER) return false; /* A member cannot be a kernel. */
    /* NVRTC has no host functions, so a macro hides the qualifier. If void, it may be a kernel. */
    if (!(decl->flags & KB_DECL_GLOBAL) && !strstr(decl->result, "void")) return false;
    return (decl->flags & KB_DECL_TEMPLATE) || !(decl->flags & KB_DECL_DEFINED);
}

/* Whether a member contains an #if. What add_marks puts after the class would be outside it. */
static bool is_conditional_member(const kb_job *job, const kb_decl *decl)
{
    return (decl->flags & KB_DECL_MEMBER) &&
           kb_outline_has_directive(&job->outline, decl->first, decl->end);
}

static kb_tokens non_ascii_names(const kb_job *job, size_t file)
{
    kb_tokens found = {0};
    const char *text = job->program->snapshot.files.items[file].text, *at = text;
    while (*at && !(*at & 0x80) && !(*at == '\\' && (at[1] | 0x20) == 'u')) at++;
    kb_lexer lexer = kb_lexer_new(*at ? text : "");
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        bool is_non_ascii = false;
        for (at = token.text; at < lexer.at; at++) is_non_ascii |= (*at & 0x80) || *at == '\\';
        if (is_non_ascii && token.kind == KB_TOKEN_WORD) KB_APPEND(job->arena, found, token);
    }
    return found;
}

static void add_marks(kb_job *job, size_t file, kb_edits *edits)
{
    KB_EACH (decl, job->outline.decls) {
        size_t number = (size_t)(decl - job->outline.decls.items);
        if (decl->first->file != file) continue;
        if (needs_seen_mark(decl))
            kb_edit_insert(job->arena, edits,
                           decl->flags & KB_DECL_MEMBER ? kb_token_end(decl->end)
                                                        : decl->first->text,
                           kb_format(job->arena, " __device__ char " SEEN_PREFIX "%zu; ", number));
        if (decl->kind != KB_DECL_TYPE || (decl->flags & KB_DECL_TEMPLATE) ||
            is_conditional_member(job, decl))
            continue;
        const char *name = kb_with_ascii_names(job->arena, decl->name + strlen(decl->scope), '\\');
        const char *underlying = decl->flags & KB_DECL_ENUM
                                     ? kb_format(job->arena, "__underlying_type(%s)", name)
                                     : "int";
        kb_edit_insert(job->arena, edits, kb_token_end(decl->end),
                       kb_format(job->arena,
                                 " __global__ void " TYPE_PREFIX
                                 "%zu(%s *__p, char (*__a)[alignof(%s)], %s __u) "
                                 "{ *(%s **)__a = __p + 1; }",
                                 number, name, name, underlying, name));
    }
}

/* Wraps each function's body in an uncalled lambda, which keeps its variables but emits no code. */
static void hide_bodies(kb_job *job, size_t file, kb_edits *edits)
{
    KB_EACH (decl, job->outline.decls) {
        if (decl->first->file != file || !decl->body || (decl->flags & KB_DECL_CONSTEXPR) ||
            !*decl->result || strstr(decl->result, "auto") || !kb_token_is(decl->last, "}"))
            continue;
        kb_edit_insert(job->arena, edits, kb_token_end(decl->body),
                       kb_format(job->arena, "[&]() -> %s {",
                                 decl->flags & KB_DECL_GLOBAL ? "void" : decl->result));
        kb_edit_insert(job->arena, edits, decl->last->text, "};");
    }
}

kb_strings kb_nvrtc_copies(kb_job *job, kb_nvrtc_copy kind)
{
    kb_arena *arena = job->arena;
    const kb_snapshot *snapshot = &job->program->snapshot;
    kb_strings copies = {0};
    for (size_t file = 0; file < snapshot->files.count; file++) {
        kb_edits edits = {0};
        kb_tokens names = non_ascii_names(job, file);
        KB_EACH (name, names)
            kb_edit_replace(arena, &edits, name->text, kb_token_end(name),
                            kb_with_ascii_names(arena, kb_token_string(arena, name), '\\'));
        if (kind == KB_COPY_PLAIN)
            kb_emulated_mark_kernel_ends(job, file, &edits);
        else
            add_marks(job, file, &edits);
        if (kind == KB_COPY_BODILESS) hide_bodies(job, file, &edits);
        kb_add_argument(job, &copies, kb_snapshot_copy(arena, snapshot, file, edits));
    }
    return copies;
}

typedef struct description {
    kb_job *job;
    kb_ptx ptx;
    kb_map defined; /* The symbols that the real code has. */
    kb_describer dwarf;
    kb_interface_draft draft;
} description;

static const kb_ptx_symbol *symbol_of(const description *d, const kb_die *die)
{
    bool declares = (die->tag == DW_TAG_FUNCTION || die->tag == DW_TAG_VARIABLE) && die->symbol;
    return declares ? kb_map_get(&d->ptx.symbols, die->symbol) : NULL;
}

/* Restores names that are not ASCII: NVRTC's DWARF has h_u00f6he for h\u00f6he. */
static void restore_names(description *d)
{
    kb_arena *arena = d->job->arena;
    kb_map originals = {0};
    for (size_t file = 0; file < d->job->program->snapshot.files.count; file++) {
        kb_tokens names = non_ascii_names(d->job, file);
        KB_EACH (token, names) {
            char *name = kb_token_string(arena, token);
            *kb_map_at(arena, &originals, kb_with_ascii_names(arena, name, '_')) = name;
        }
    }
    KB_EACH (die, d->dwarf.dwarf.dies) {
        if (!originals.count || !die->name) continue;
        const char *rest = kb_demangled_name(arena, die->name);
        kb_text text = kb_text_new(arena);
        kb_lexer lexer = kb_lexer_new(rest);
        for (kb_token token; (token = kb_lex(&lexer)).kind; rest = lexer.at) {
            const char *word = kb_token_string(arena, &token),
                       *original = kb_map_get(&originals, word);
            kb_text_printf(&text, "%.*s%s", (int)(token.text - rest), rest,
                           original ? original : word);
        }
        die->name = text.data;
    }
}

/* Fixes types in CUDA 12's DWARF, which gives them mangled names: demangles those, with their
 * template arguments. NVRTC 12.0 and 12.1 also nest a type in the first struct that uses it. */
static void name_types(description *d)
{
    KB_EACH (die, d->dwarf.dwarf.dies) {
        kb_demangled found;
        if (!kb_die_defines_type(die) && die->tag != DW_TAG_ENUMERATOR) continue;
        if (die->name && kb_demangle(d->job->arena, die->name, &found)) die->name = found.full_name;
        if (kb_die_at_class_scope(&d->dwarf, die))
            die->parent = kb_die_at(&d->dwarf, die->parent)->parent;
    }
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
    /* Go in source order, so that a member's type has its alignment before the enclosing struct. */
    KB_EACH (decl, *decls) {
        const kb_die *mark = marks[decl - decls->items];
        bool may_be_kernel = decl->kind == KB_DECL_FUNCTION && !kb_decl_is_device_only(decl) &&
                             !needs_seen_mark(decl);
        if (mark || may_be_kernel || decl->kind == KB_DECL_INLINE_NAMESPACE ||
            (decl->kind == KB_DECL_TYPE && (decl->flags & KB_DECL_TEMPLATE)))
            kb_draft_declare(&d->draft, decl, 0);
        if (!mark || decl->kind != KB_DECL_TYPE) continue;
        kb_signature probe = kb_describe_function(&d->dwarf, mark);
        if (probe.params.count != 3 || !probe.params.items[0].type->element ||
            !probe.params.items[1].type->element)
            continue;
        kb_type *type = (kb_type *)probe.params.items[0].type->element;
        type->alignment = probe.params.items[1].type->element->count;
        if (type->kind == KB_KIND_ENUM) {
            bool is_signed = probe.params.items[2].type->dtype.code == KB_DTYPE_INT;
            type->flags |= is_signed ? KB_TYPE_SIGNED : KB_TYPE_UNSIGNED;
            kb_enum_choose_dtype(type, false);
        }
        kb_draft_add_type(&d->draft, decl, type);
    }
}

/* Whether nvcc must describe this struct. NVRTC's DWARF lists no members if the code uses none, and
 * does not give the alignment of a struct that add_marks did not cover. */
static bool is_poorly_described(const description *d, const kb_type *type)
{
    bool is_pointed_to = type->element;
    while (type->element) type = type->element;
    if (is_pointed_to && type->kind == KB_KIND_STRUCT && d->job->outline.sets_alignment &&
        !kb_map_get(&d->draft.type_names, type->name))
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
        if (is_poorly_described(d, type) && kb_toolchain_choose(d->job, KB_NVCC)->path)
            agrees = false;
    }
    if (!agrees)
        return kb_errorf(KB_ERR_COMPILE, "NVRTC's description of %s is incomplete",
                         signature.full_name);
    kb_draft_add_function(&d->draft, signature,
                          kb_draft_find_function(&d->draft, &signature, die->line, 0));
    return NULL;
}

static void add_variable(description *d, const kb_die *die, const kb_ptx_symbol *symbol)
{
    const char *name = kb_demangled_name(d->job->arena, symbol->name);
    if (kb_starts_with(symbol->name, "_ZZ")) return; /* A function's static. */
    bool is_probe_value = kb_starts_with(name, KB_PROBE_VALUE),
         is_users = is_probe_value || kb_source_mentions(d->job, symbol->name);
    /* Skip templates, and constexpr values, even if NVRTC gave them storage. */
    KB_EACH (decl, d->job->outline.decls)
        if (kb_equal(decl->name, name) && ((decl->flags & KB_DECL_TEMPLATE) ||
                                           (!(decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT)) &&
                                            (decl->flags & KB_DECL_CONSTEXPR))))
            return;
    if (!is_users || !kb_map_get(&d->defined, symbol->name)) return;
    uint32_t flags = symbol->flags | kb_describe_variable_flags(&d->dwarf, die->type) |
                     (is_probe_value ? KB_GLOBAL_READ_ONLY : 0);
    KB_APPEND(d->job->arena, d->job->binary.interface.globals,
              {name, symbol->name, kb_describe_type(&d->dwarf, die->type), flags});
}

/* Fails, so that nvcc is tried, if a 64-bit enum's sign is unknown and matters: -1 or 2^64-1? */
static kb_error *validate_enums(const description *d)
{
    for (size_t i = 0; i < d->dwarf.dwarf.dies.count; i++) {
        const kb_type *type = d->dwarf.types[i];
        if (!type || type->kind != KB_KIND_ENUM || type->size < 8 ||
            (type->flags & (KB_TYPE_SIGNED | KB_TYPE_UNSIGNED)))
            continue;
        KB_EACH (enumerator, type->members)
            if (enumerator->value < 0)
                return kb_errorf(KB_ERR_COMPILE, "NVRTC does not give the sign of %s", type->name);
    }
    return NULL;
}

kb_error *kb_nvrtc_describe(kb_job *job, const char *ptx, const char *debug_ptx)
{
    description d = {job, kb_ptx_parse(job->arena, debug_ptx), .draft = {job}};
    kb_strings defined;
    KB_TRY(kb_nvrtc_defined(job, job->binary.cubin, ptx, &defined));
    KB_EACH (name, defined) kb_set_add(job->arena, &d.defined, *name);
    if (!d.ptx.sections.info.size) /* An older NVRTC drops all DWARF if any is broken. */
        return kb_errorf(KB_ERR_COMPILE, "NVRTC gave no description of the kernels");
    KB_TRY(kb_describer_init(job->arena, &d.ptx.sections, &d.dwarf));
    name_types(&d);
    restore_names(&d);
    read_marks(&d);
    KB_EACH (die, d.dwarf.dwarf.dies) {
        const kb_ptx_symbol *symbol = symbol_of(&d, die);
        if (!symbol || strstr(symbol->name, TYPE_PREFIX)) continue;
        if (symbol->is_kernel)
            KB_TRY(add_kernel(&d, die, symbol));
        else
            add_variable(&d, die, symbol);
    }
    KB_TRY(validate_enums(&d));
    /* A plain kernel with no DWARF is under a false #if, so keep it out of the interface. */
    KB_EACH (declared, d.draft.all) (*declared)->is_built |= !needs_seen_mark((*declared)->decl);
    kb_draft_finish(&d.draft);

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
