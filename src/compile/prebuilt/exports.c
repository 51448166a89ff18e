/* Lists a prebuilt library's functions, and chooses each one's signature: see exports.h. */
#include "compile/prebuilt/exports.h"

#include <stdlib.h>

#include "reflect/describe_mangled.h"

static const char *location_of(const kb_export_table *table, const kb_decl *decl)
{
    const kb_snapshot *snapshot = &table->draft.job->program->snapshot;
    const kb_token *name = decl->name_token;
    return name->file < snapshot->files.count
               ? kb_format(table->arena, "%s:%u", snapshot->files.items[name->file].path,
                           name->line)
               : "a header";
}

kb_error *kb_exports_mismatch(const kb_export_table *table, const kb_decl *decl,
                              const char *declared, const char *found)
{
    return kb_errorf(KB_ERR_VALUE,
                     "the headers do not match %s; pass the headers and the defines= that it was "
                     "built with\n  %s declares %s\n  the library has %s",
                     table->library->file.path, location_of(table, decl), declared, found);
}

static void add_export(kb_export_table *table, const kb_elf_symbol *symbol)
{
    if (!symbol->section || kb_map_get(&table->by_symbol, symbol->name) ||
        (symbol->type != STT_FUNC && symbol->type != STT_GNU_IFUNC))
        return;
    kb_demangled name;
    bool is_understood =
        kb_demangle(table->arena, symbol->name, &name) || !kb_starts_with(symbol->name, "_Z");
    if (!is_understood || name.is_member || name.is_special || strchr(name.name, '<') ||
        strstr(name.name, "__device_stub_") ||
        kb_name_in(
            name.name,
            "_init _fini std::* __gnu_cxx::* thrust::* cub::* cuda::* __cuda* __sti_* __nv*"))
        return;
    kb_export **head = (kb_export **)kb_map_at(table->arena, &table->by_name, name.name);
    kb_export *export =
        KB_MAKE(table->arena, kb_export, symbol, name,
                kb_map_get(&table->device_symbols, symbol->name), .next_of_name = *head);
    *head = export;
    *kb_map_at(table->arena, &table->by_symbol, symbol->name) = export;
    KB_APPEND(table->arena, table->exports, export);
}

static int by_name(const void *left, const void *right)
{
    const kb_export *a = *(kb_export *const *)left, *b = *(kb_export *const *)right;
    int order = strcmp(a->name.name, b->name.name);
    return order ? order : strcmp(a->symbol->name, b->symbol->name);
}

static void list_exports(kb_export_table *table)
{
    const kb_elf *elf = &table->library->file.elf;
    KB_EACH (symbol, elf->dynamic_symbols)
        if (symbol->binding != STB_LOCAL && !kb_is_superseded(elf, symbol))
            add_export(table, symbol);
    /* CUDA 13 does not export kernels, but a launch needs only the host stub's address. */
    KB_EACH (symbol, table->library->debug.symbols)
        if (kb_map_get(&table->device_symbols, symbol->name)) add_export(table, symbol);
    if (table->exports.count)
        qsort(table->exports.items, table->exports.count, sizeof *table->exports.items, by_name);
}

static const char *printed(kb_arena *arena, const kb_export *export, kb_signature signature)
{
    signature.full_name = export->name.full_name;
    kb_params *params = &signature.params;
    params->items = kb_copy(arena, params->items, params->count * sizeof *params->items);
    KB_EACH (param, *params) param->name = "";
    return kb_signature_text(arena, &signature);
}

static kb_error *compare_signatures(const kb_export_table *table, const kb_export *export)
{
    kb_arena *arena = table->arena;
    if (!export->declared.result) return NULL;
    const char *declared = printed(arena, export, export->declared);
    if ((export->decl->flags & KB_DECL_GLOBAL) && !export->is_kernel && export->name.is_function)
        return kb_exports_mismatch(table, export->decl, kb_format(arena, "__global__ %s", declared),
                                   "a host function of that name");
    if (!export->described.result || kb_signature_same(&export->described, &export->declared))
        return NULL;
    const char *described = printed(arena, export, export->described);
    return kb_exports_mismatch(table, export->decl, declared,
                               kb_equal(declared, described) ? "other definitions of those types"
                                                             : described);
}

/* Returns a type within `type` that a thunk might pass in the wrong registers, or NULL. */
static const kb_type *misplaced_part(const kb_type *type, bool is_described)
{
    /* Only DWARF shows if these two are passed by address: it depends on the CUDA version. */
    if ((type->flags & KB_TYPE_SIMD) ||
        (!is_described && kb_name_in(type->name, "__half2 __nv_bfloat162")))
        return type;
    const kb_type *found =
        kb_type_is_sequence(type) ? misplaced_part(type->element, is_described) : NULL;
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members)
            if (!found) found = misplaced_part(member->type, is_described);
    return found;
}

static const kb_type *type_at(const kb_signature *signature, size_t index) /* The result is last. */
{
    return index < signature->params.count ? signature->params.items[index].type
                                           : signature->result;
}

static const kb_type *incomplete_type(const kb_signature *signature)
{
    for (size_t i = 0; i <= signature->params.count; i++) {
        const kb_type *type = kb_type_without_reference(type_at(signature, i));
        if (type->flags & KB_TYPE_INCOMPLETE) return type;
    }
    return NULL;
}

/* Returns what a call needs to know that the symbol's name does not say, or NULL. */
static const char *missing_from_name(kb_arena *arena, const kb_export *export,
                                     const kb_signature *signature)
{
    const char *name = export->name.name, *own = kb_unqualified(name);
    if (!export->name.is_function) return "a C name says nothing of its types";
    /* Without the return type or the scope's kind, a hidden first argument could be missed. */
    if (!signature->result) return "its mangled name does not give its return type";
    if (own != name && !export->decl && !export->is_kernel)
        return kb_format(arena,
                         "its mangled name does not say whether %.*s is a namespace or a class",
                         (int)(own - name) - 2, name);
    const kb_type *type = incomplete_type(signature);
    return type ? kb_format(arena, "its mangled name does not give the layout of %s", type->name)
                : NULL;
}

static kb_signature from_name(const kb_export_table *table, const kb_export *export)
{
    static const kb_mangled_type nothing = {KB_MANGLED_BUILTIN, "void", ""};
    kb_arena *arena = table->arena;
    const kb_job *job = table->draft.job;
    kb_demangled name = export->name;
    if (export->is_kernel) name.result = &nothing;
    kb_signature signature =
        kb_describe_mangled(arena, &name, &job->binary.interface, table->library->uses_cuda);
    const char *gap = missing_from_name(arena, export, &signature);
    if (gap && !*signature.refusal)
        signature.refusal =
            kb_format(arena, "%s, and %s; %s, or build the library with -g", gap, table->no_dwarf,
                      job->program->snapshot.unit_count
                          ? "add a header that declares it to headers="
                          : "load it with headers=[a header or source that declares it]");
    if (!name.is_function) KB_APPEND(arena, signature.params, {"", NULL, "", "...", "", ""});
    return signature;
}

static kb_signature choose_signature(const kb_export_table *table, const kb_export *export)
{
    bool is_described = export->described.result &&
                        !(export->declared.result && incomplete_type(&export->described));
    kb_signature signature = is_described              ? export->described
                             : export->declared.result ? export->declared
                                                       : from_name(table, export);
    const kb_type *type = is_described && !*signature.refusal ? incomplete_type(&signature) : NULL;
    if (type && !kb_starts_with(type->name, "std::"))
        signature.refusal = kb_format(table->arena,
                                      "its debug information does not give the layout of %s; load "
                                      "it with headers=[a header that declares it]",
                                      type->name);
    for (size_t i = 0; !*signature.refusal && !export->is_kernel && i <= signature.params.count;
         i++) {
        type = type_at(&signature, i);
        type = type->kind == KB_KIND_ARRAY ? type : misplaced_part(type, is_described);
        if (type)
            signature.refusal =
                kb_format(table->arena,
                          "it passes %s by value, and kernbind cannot tell its calling convention",
                          type->name);
    }
    return signature;
}

static void add_function(kb_export_table *table, kb_export *export)
{
    const kb_decl *decl = export->decl;
    if (export->is_hidden || (decl && kb_decl_is_device_only(decl))) return;
    export->is_kernel |= decl && !export->name.is_function && (decl->flags & KB_DECL_GLOBAL);
    kb_signature signature = choose_signature(table, export);
    signature.name = export->name.name;
    signature.full_name = export->name.full_name;
    signature.symbol = export->symbol->name;
    signature.address = export->symbol->value;
    signature.flags = (export->name.result ? KB_SIGNATURE_INSTANCE : 0) |
                      (export->is_kernel ? KB_SIGNATURE_KERNEL : 0);
    /* The device code is not analysed, so assume that it uses both tex1Dfetch and sampling. */
    if (table->library->uses_cuda) signature.flags |= KB_SIGNATURE_FETCHES | KB_SIGNATURE_SAMPLES;
    /* Users read the header, so clear DWARF's parameter names to let the header's replace them. */
    for (size_t i = 0; decl && i < signature.params.count && i < decl->params.count; i++)
        if (*decl->params.items[i].name) signature.params.items[i].name = "";
    kb_draft_add_function(&table->draft, signature, decl ? &(kb_declared){decl} : NULL);
    /* Contracts refer to parameters by name, so name any that have none. */
    KB_EACH (param, signature.params)
        if (!*signature.refusal && (!*param->name || kb_name_in(param->name, "__cuda_* __T*")))
            param->name = kb_format(table->arena, "arg%td", param - signature.params.items + 1);
}

/* Makes callers give every member of a struct that no header declares: DWARF omits defaults. */
static void require_members(const kb_export_table *table)
{
    KB_EACH (named, table->draft.job->binary.interface.types) {
        if (named->type->kind != KB_KIND_STRUCT ||
            kb_draft_find(&table->draft, KB_DECL_TYPE, named->name))
            continue;
        KB_EACH (member, named->type->members) member->flags |= KB_MEMBER_INITIALIZED;
    }
}

kb_error *kb_build_for_prebuilt(kb_job *job)
{
    const kb_prebuilt *library = job->program->prebuilt;
    kb_export_table table = {job->arena, library, {job}, kb_prebuilt_device_symbols(library)};
    list_exports(&table);

    kb_host_build build;
    bool has_headers = job->program->snapshot.unit_count, runs = !job->target->is_inspected;
    if (has_headers || runs) KB_TRY(kb_host_build_begin(job, &build));
    if (runs) KB_TRY(kb_host_build_start_guest(&build, "kb_guest/prebuilt.cpp"));
    kb_exports_read_dwarf(&table);
    if (has_headers) KB_TRY(kb_exports_read_headers(&table, &build));
    KB_EACH (export, table.exports) {
        KB_TRY(compare_signatures(&table, *export));
        add_function(&table, *export);
    }
    kb_draft_finish(&table.draft);
    if (table.has_cxx_types) require_members(&table);
    job->binary.needs = library->file.dynamic.needed;
    if (!runs) return NULL;
    if (!job->binary.interface.signatures.count)
        return kb_errorf(KB_ERR_VALUE,
                         "%s exports no function, other than methods; if it was built with "
                         "-fvisibility=hidden or a version script, export the functions you need",
                         library->file.path);
    KB_TRY(kb_job_wait(job));
    KB_TRY(kb_host_build_link_guest(&build));
    return kb_host_build_add_thunks(&build);
}
