/* Compiles a piece's device half with NVRTC. */
#include "compile/emulated/emulated.h"
#include "compile/halves/halves.h"
#include "compile/nvrtc/nvrtc.h"
#include "guest/cuda/device_code.h"
#include "reflect/demangle.h"

/* Options that are for the host's compiler, the preprocessor or nvcc itself. */
static const char NOT_FOR_NVRTC[] =
    "-Xcompiler* --compiler-options* -Xlinker* --linker-options* -Xcudafe* -U* -O* -g -w -W* -m64 "
    "-fPIC -t=* --threads* -diag-suppress* --diag-suppress* -expt-* -extended-lambda -res-usage "
    "--resource-usage -forward-unknown* --forward-unknown* -allow-unsupported* "
    "--allow-unsupported*";

static size_t definitions_named(const kb_piece *piece, const char *name)
{
    size_t count = 0;
    KB_EACH (item, piece->device.items.list)
        count += item->body && item->kind == KB_ITEM_FUNCTION && (item->flags & KB_DECL_GLOBAL) &&
                 !(item->flags & KB_DECL_SPECIALIZED) && kb_token_is(item->name, name);
    return count;
}

/* Returns the C++ by which NVRTC can find a twin, or NULL if its symbol does not give that. */
static const char *expression_for(kb_job *job, const kb_piece *piece, const kb_twin *twin)
{
    kb_demangled found;
    if (!kb_demangle(job->arena, twin->symbol->name, &found))
        return kb_starts_with(found.name, "_Z") ? NULL : kb_format(job->arena, "&%s", found.name);
    if (found.is_special || strchr(found.full_name, '{') || strstr(found.full_name, ")::"))
        return NULL;
    if (twin->kind != KB_TWIN_KERNEL || definitions_named(piece, kb_unqualified(found.name)) < 2)
        return kb_format(job->arena, "&%s", found.full_name);
    kb_strings params = {0};
    KB_EACH (param, found.params)
        kb_add_argument(job, &params, kb_mangled_spelling(job->arena, *param));
    return kb_format(job->arena, "static_cast<void (*)(%s)>(&%s)",
                     kb_joined(job->arena, &params, ", "), found.full_name);
}

static kb_error *list_instances(kb_job *job, const kb_piece *piece, bool all, kb_strings *out)
{
    KB_EACH (twin, piece->twins) {
        const char *expression = expression_for(job, piece, twin);
        if (!expression)
            return KB_NEEDS_NVCC("a lambda, a local type or a complex expression in the type of %s",
                                 kb_demangled_name(job->arena, twin->symbol->name));
        if (all || strchr(expression, '<'))
            kb_add_argument(job, out, kb_with_ascii_names(job->arena, expression, '\\'));
    }
    return NULL;
}

static kb_error *begin_session(kb_job *job, kb_piece *piece)
{
    kb_nvrtc_session *session = &piece->session;
    kb_strings includes = {0};
    KB_EACH (header, piece->half.headers) kb_add_argument(job, &includes, *header);
    /* The source's headers may include those that NVRTC has built in. */
    if (includes.count) kb_add_words(job, &includes, KB_NVRTC_BUILT_IN);
    size_t known = job->dependencies.count;
    KB_TRY(kb_nvrtc_begin(job, &includes, session));
    for (size_t i = known; i < job->dependencies.count; i++)
        kb_add_argument(job, &piece->device_dependencies, job->dependencies.items[i]);
    /* Without -default-device, NVRTC may take a generic lambda for a host function. */
    kb_add_words(job, &session->options, "-default-device --device-int128");
    if (piece->is_own) {
        kb_add_argument(job, &session->options, "-std=c++17");
        return NULL;
    }
    if (job->has_torch_macros) kb_add_words(job, &session->options, KB_TORCH_MACROS);
    kb_nvrtc_add_options(session, NOT_FOR_NVRTC);
    return NULL;
}

enum { CUBIN, PTX, TYPES_PTX, LOG, FIELD_COUNT };

static bool is_cached(kb_job *job, kb_piece *piece)
{
    const kb_nvrtc_pass *pass = piece->code_pass;
    kb_strings key = {0};
    kb_add_argument(job, &key, piece->session.tool->path);
    kb_add_argument(job, &key, pass->text);
    KB_EACH (instance, pass->instances) kb_add_argument(job, &key, *instance);
    KB_EACH (option, pass->options)
        if (!job->folder || !strstr(*option, job->folder)) kb_add_argument(job, &key, *option);
    piece->device_entry = kb_part_entry(job, piece->is_own, &key);
    kb_bytes fields[FIELD_COUNT];
    if (!kb_part_read(job, &piece->device_entry, fields, FIELD_COUNT)) return false;
    piece->cubin = fields[CUBIN];
    piece->ptx = (const char *)fields[PTX].data;
    piece->types_ptx = (const char *)fields[TYPES_PTX].data;
    piece->log = (const char *)fields[LOG].data;
    return true;
}

static kb_bytes bytes_of(const char *text)
{
    return (kb_bytes){(const unsigned char *)text, strlen(text)};
}

/* Waits for the oldest passes, until no more run than there are processors. */
static void leave_room(kb_job *job)
{
    int running = 0;
    for (kb_nvrtc_pass *pass = job->passes; pass; pass = pass->next)
        if (pass->is_running && ++running >= kb_os_processor_count()) kb_nvrtc_wait(pass);
}

kb_error *kb_piece_start_device(kb_job *job, kb_piece *piece, bool only_instances)
{
    kb_strings instances = {0};
    KB_TRY(list_instances(job, piece, only_instances, &instances));
    piece->half = kb_device_half_of(&piece->device, &job->program->snapshot,
                                    kb_joined(job->arena, &instances, "\n"), only_instances);
    KB_TRY(kb_obstacle_error(job, piece->half.obstacle));
    kb_nvrtc_parity parity = kb_nvrtc_parity_of_half(job, piece->half.text);
    if (parity.differs)
        return KB_NEEDS_NVCC(
            "an attribute, a wide literal or a standard name that NVRTC would read differently");
    KB_TRY(begin_session(job, piece));
    const char *text = kb_format(job->arena, "%s%s", parity.prelude, piece->half.text);
    leave_room(job);
    piece->code_pass = kb_nvrtc_pass_new(&piece->session, KB_NVRTC_CODE, text);
    piece->code_pass->instances = instances;
    if (is_cached(job, piece)) return NULL;
    kb_nvrtc_start(piece->code_pass);
    if (!piece->half.has_layouts || piece->is_own || only_instances) return NULL;
    piece->types_pass = kb_nvrtc_pass_new(&piece->session, KB_NVRTC_TYPES, text);
    piece->types_pass->instances = instances;
    kb_nvrtc_start(piece->types_pass);
    return NULL;
}

static kb_error *take_results(kb_job *job, kb_piece *piece)
{
    kb_nvrtc_pass *passes[] = {piece->code_pass, piece->types_pass};
    for (size_t i = 0; i < KB_COUNT(passes) && passes[i]; i++) {
        kb_nvrtc_wait(passes[i]);
        if (passes[i]->status) return kb_job_diagnostics(job, kb_nvrtc_log(job, passes[i]));
    }
    piece->ptx = kb_nvrtc_ptx(job, piece->code_pass);
    if (job->target->is_emulated)
        KB_TRY(kb_emulated_validate_unit(job, piece->ptx));
    else
        piece->cubin = kb_nvrtc_cubin(job, piece->code_pass);
    piece->log = kb_nvrtc_log(job, piece->code_pass);
    piece->types_ptx = piece->types_pass ? kb_nvrtc_ptx(job, piece->types_pass) : "";
    kb_bytes fields[] = {piece->cubin, bytes_of(piece->ptx), bytes_of(piece->types_ptx),
                         bytes_of(piece->log)};
    kb_part_write(job, &piece->device_entry, fields, FIELD_COUNT, &piece->device_dependencies);
    return NULL;
}

/* Finds each twin in the device code. The two compilers' symbols differ for names with internal
 * linkage, and for expressions in a template's parameters. Those are matched by their demangled
 * text, if that is unique and leaves nothing out. */
static kb_error *name_twins(kb_job *job, kb_piece *piece)
{
    kb_strings defined;
    kb_demangled found;
    kb_map symbols = {0}, by_text = {0}, taken = {0};
    KB_TRY(kb_nvrtc_defined(job, piece->cubin, piece->ptx, &defined));
    KB_EACH (symbol, defined) {
        if (!kb_set_add(job->arena, &symbols, *symbol)) continue;
        kb_demangle(job->arena, *symbol, &found);
        void **slot = kb_map_at(job->arena, &by_text, found.text);
        *slot = (void *)(*slot ? "" : *symbol);
    }
    KB_EACH (twin, piece->twins) {
        const char *own = twin->symbol->name;
        kb_demangle(job->arena, own, &found);
        /* The text does not show a number's type, which an `auto` parameter would take. */
        bool is_vague = found.lacks_qualifier ||
                        (piece->half.has_auto_argument && strchr(found.full_name, '<'));
        twin->name = kb_map_get(&symbols, own) ? own
                     : is_vague                ? NULL
                                               : kb_map_get(&by_text, found.text);
        if (!twin->name || !*twin->name || !kb_set_add(job->arena, &taken, twin->name))
            return KB_NEEDS_NVCC("%s, which is not the same in device code as in host code",
                                 found.text);
    }
    return NULL;
}

kb_error *kb_piece_finish_device(kb_job *job, kb_piece *piece)
{
    if (!piece->ptx) KB_TRY(take_results(job, piece));
    return name_twins(job, piece);
}

kb_bytes kb_piece_code(const kb_job *job, const kb_piece *piece)
{
    if (!kb_target_is_ptx(job->binary.target)) return piece->cubin;
    return (kb_bytes){(const unsigned char *)piece->ptx, strlen(piece->ptx) + 1};
}

kb_error *kb_build_one_kernel(kb_job *job)
{
    const kb_deferred *deferred = &job->first_build->deferred;
    KB_APPEND(job->arena, job->installed[KB_NVRTC], {deferred->nvrtc, "the module's", true});
    job->nvrtc_folders = deferred->header_folders;
    if (!kb_toolchain_choose(job, KB_NVRTC)->path)
        return kb_errorf(KB_ERR_COMPILE, "%s, which compiles the module's kernels, no longer loads",
                         deferred->nvrtc);
    job->binary.target = job->first_build->target;
    kb_piece piece = {.device =
                          kb_device_source_of(job->arena, &job->program->snapshot, deferred->text)};
    kb_elf_symbol stub = {job->probe.text};
    KB_APPEND(job->arena, piece.twins, {&stub, KB_TWIN_KERNEL});
    KB_TRY(kb_piece_start_device(job, &piece, true));
    KB_TRY(kb_piece_finish_device(job, &piece));
    job->binary.cubin = kb_piece_code(job, &piece);
    job->binary.deferred.kernel = piece.twins.items[0].name;
    return NULL;
}
