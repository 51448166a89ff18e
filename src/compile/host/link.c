/* Links a host build's objects into the binary's library. */
#include "compile/late_build.h"
#include "guest/table.h"
#include "reflect/dynamic.h"

/* Unhides undefined symbols. nvcc hides kernels, and a hidden undefined symbol fails the link. */
static bool unhide_imports(const kb_elf *object)
{
    bool changed = false;
    KB_EACH (symbol, object->symbols) {
        if (symbol->section || !symbol->visibility || kb_starts_with(symbol->name, "__") ||
            kb_starts_with(symbol->name, "kb_guest_"))
            continue;
        kb_elf_make_visible(object, symbol);
        changed = true;
    }
    return changed;
}

/* A source may define its own `read` or `close`, but the CUDA runtime and the guest code need the C
 * library's. So the source's definitions get this prefix during the link. */
static const char OWN_PREFIX[] = "__kb_own_";

static kb_map rename_c_names(kb_arena *arena, const kb_elf *objects, size_t count)
{
    kb_map renamed = {0};
    for (size_t unit = 0; unit < count; unit++)
        KB_EACH (symbol, objects[unit].symbols)
            if (symbol->section && symbol->binding != STB_LOCAL &&
                !kb_starts_with(symbol->name, "_Z") && kb_os_is_c_symbol(symbol->name))
                *kb_map_at(arena, &renamed, symbol->name) =
                    kb_format(arena, "%s%s", OWN_PREFIX, symbol->name);
    return renamed;
}

kb_error *kb_job_read_elf(kb_job *job, const char *name, kb_elf *out)
{
    kb_bytes bytes;
    KB_TRY(kb_job_read(job, name, &bytes));
    return kb_elf_parse(job->arena, bytes, out);
}

kb_error *kb_host_build_read_objects(kb_host_build *build)
{
    kb_job *job = build->job;
    size_t count = job->program->snapshot.unit_count;
    kb_elf *objects = build->objects = kb_alloc(job->arena, count, sizeof *objects);
    for (size_t unit = 0; unit < count; unit++)
        KB_TRY(kb_job_read_elf(job, kb_format(job->arena, "kb_unit_%zu.o", unit), &objects[unit]));
    kb_map renamed = rename_c_names(job->arena, objects, count);
    for (size_t unit = 0; unit < count; unit++) {
        if (kb_job_shares_host_code(job)) kb_late_name_variables(job, &objects[unit]);
        if (!unhide_imports(&objects[unit]) && !renamed.count && !kb_job_shares_host_code(job))
            continue;
        const char *path;
        kb_bytes bytes = kb_elf_renamed(job->arena, &objects[unit], &renamed);
        KB_TRY(kb_job_path(job, kb_format(job->arena, "kb_unit_%zu.o", unit), &path));
        KB_TRY(kb_os_write(path, bytes.data, bytes.size));
    }
    build->import_graph =
        kb_import_graph_create(job->arena, objects, count, &job->binary.interface);
    return NULL;
}

/* Adds a library folder. A bundle gets no rpath, since it runs on other machines. */
static void add_folder(kb_job *job, kb_strings *command, const char *folder, bool for_linker)
{
    if (for_linker) kb_add_argument(job, command, kb_format(job->arena, "-L%s", folder));
    if (job->target->bundled) return;
    kb_add_words(job, command, "-Xlinker -rpath -Xlinker");
    kb_add_argument(job, command, folder);
}

/* Makes the cache entry depend on each file that -l`name` could find, outside system folders. */
static void depend_on_library(kb_job *job, const char *name)
{
    kb_strings files = {0};
    kb_add_argument(job, &files, *name == ':' ? name + 1 : kb_format(job->arena, "lib%s.a", name));
    if (*name != ':') kb_add_argument(job, &files, kb_format(job->arena, "lib%s.so", name));
    kb_strings folders = kb_split(job->arena, kb_os_variable("LIBRARY_PATH"), ':');
    KB_EACH (folder, job->program->library_dirs) kb_add_argument(job, &folders, *folder);
    kb_add_words(job, &folders, "/usr/local/lib /usr/local/lib64");
    KB_EACH (folder, folders) {
        if (**folder != '/') continue;
        KB_EACH (file, files)
            kb_add_argument(job, &job->dependencies,
                            kb_format(job->arena, "%s/%s", *folder, *file));
    }
}

static void add_library(kb_job *job, kb_strings *command, const char *name)
{
    if (*name == '/') {
        /* For a bundle use -l:, or the linker would store the path of a library with no soname. */
        bool by_name = job->target->bundled;
        add_folder(job, command, kb_folder_of(job->arena, name), by_name);
        kb_add_argument(job, command,
                        by_name ? kb_format(job->arena, "-l:%s", kb_file_name(name)) : name);
        kb_add_argument(job, &job->dependencies, name);
        return;
    }
    kb_add_argument(job, command, kb_format(job->arena, "-l%s", name));
    depend_on_library(job, name);
}

static kb_strings link_command(kb_host_build *build, const char *wrapped)
{
    kb_job *job = build->job;
    /* -Bsymbolic binds calls to this library's functions, not libc's or an earlier load's. */
    kb_strings command = kb_host_build_cxx(
                   build, "-shared -o kb_library.so "
                          "-Wl,-Bsymbolic,--compress-debug-sections=none,--no-as-needed"),
               names = {0};
    kb_add_words(job, &names, KB_GUEST_ENDINGS);
    kb_add_words(job, &names, wrapped);
    KB_EACH (name, names)
        kb_add_argument(job, &command, kb_format(job->arena, "-Wl,--wrap=%s", *name));
    return command;
}

/* Runs the link, and records where the library has kb_guest_table and kb_guest_own. */
static kb_error *run_linker(kb_host_build *build, kb_strings *command)
{
    kb_job *job = build->job;
    const kb_elf *library = &build->library;
    KB_EACH (word, build->linked) kb_add_argument(job, command, *word);
    KB_TRY(kb_job_run(job, command));
    KB_TRY(kb_job_read_elf(job, "kb_library.so", &build->library));
    KB_EACH (symbol, library->symbols)
        if (kb_starts_with(symbol->name, OWN_PREFIX)) symbol->name += strlen(OWN_PREFIX);
    const kb_elf_symbol *table = kb_elf_symbol_named(library, "kb_guest_table"),
                        *exports = kb_elf_symbol_named(library, "kb_guest_own");
    const kb_elf_section *data = table ? kb_elf_section_at(library, table->value) : NULL;
    if (!data || !exports)
        return kb_errorf(KB_ERR_COMPILE, "the linker left out the symbol table; check the options");
    job->has_registrars = kb_elf_section_named(library, KB_GUEST_REGISTRARS);
    job->binary.guest_version = KB_GUEST_VERSION;
    job->binary.table_offset = data->offset + table->value - data->address;
    job->binary.exports_address = exports->value;
    return NULL;
}

kb_error *kb_host_build_link_guest(kb_host_build *build)
{
    kb_strings command = link_command(build, "");
    KB_TRY(run_linker(build, &command));
    build->job->binary.library = kb_elf_strip(&build->library);
    return NULL;
}

static kb_error *link(kb_host_build *build, const char *wrapped, const kb_strings *libraries)
{
    kb_job *job = build->job;
    kb_strings command = link_command(build, wrapped);
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        kb_add_argument(job, &command, kb_format(job->arena, "kb_unit_%zu.o", unit));
    KB_EACH (folder, job->program->library_dirs) add_folder(job, &command, *folder, true);
    KB_EACH (name, *libraries) add_library(job, &command, *name);
    KB_EACH (option, job->program->options)
        if (strstr(*option, "-fopenmp")) kb_add_argument(job, &command, "-fopenmp");
    kb_late_add_linker_flags(build, &command);
    /* Keep bundles reproducible: a build ID hashes the DWARF, which names a temporary folder. */
    if (job->target->bundled) kb_add_argument(job, &command, "-Wl,--build-id=none");
    return run_linker(build, &command);
}

/* Makes imports weak, so that a missing symbol disables only the functions that need it. Imports
 * that static constructors can reach stay required. */
static void make_imports_optional(kb_host_build *build)
{
    kb_job *job = build->job;
    kb_interface *interface = &job->binary.interface;
    kb_map undefined = {0};
    KB_EACH (symbol, build->library.dynamic_symbols)
        if (!symbol->section) *kb_map_at(job->arena, &undefined, symbol->name) = symbol;
    bool *required = kb_alloc(job->arena, interface->imports.count, sizeof *required);
    kb_indices at_load = kb_import_graph_constructors(build->import_graph);
    KB_EACH (index, at_load) required[*index] = true;
    KB_EACH (import, interface->imports) {
        const kb_elf_symbol *symbol = kb_map_get(&undefined, import->name);
        if (!symbol || kb_map_get(&build->in_runtime, import->name)) continue;
        import->flags |= KB_IMPORT_DYNAMIC;
        if (!required[import - interface->imports.items] ||
            kb_starts_with(import->name, KB_GUEST_LACKS))
            kb_elf_make_weak(&build->library, symbol);
    }
}

kb_error *kb_host_build_finish(kb_host_build *build, const char *wrapped,
                               const kb_strings *libraries)
{
    kb_binary *binary = &build->job->binary;
    const kb_elf *library = &build->library;
    KB_TRY(link(build, wrapped, libraries));
    if (build->job->target->bundled || libraries->count) {
        kb_strings needed = kb_dynamic_of(build->job->arena, library).needed;
        KB_EACH (name, needed)
            if (!binary->runtime || !kb_equal(*name, kb_file_name(binary->runtime)))
                KB_APPEND(build->job->arena, binary->needs, *name);
    }
    make_imports_optional(build);
    KB_TRY(kb_host_build_describe(build));
    kb_list_host_symbols(build);
    KB_TRY(kb_host_build_add_thunks(build));
    binary->library =
        kb_program_option(build->job->program, "-g -G") ? library->file : kb_elf_strip(library);
    return NULL;
}
