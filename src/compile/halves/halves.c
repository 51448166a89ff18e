#include "compile/halves/halves.h"

#include "compile/emulated/emulated.h"
#include "compile/kernel_traits.h"
#include "compile/late_build.h"
#include "compile/options.h"
#include "compile/progress.h"
#include "compile/variable_traits.h"
#include "guest/cuda/device_code.h"
#include "reflect/demangle.h"

/* Options that change how nvcc itself compiles or links, or how the host lays out data. */
static const char NVCC_OPTIONS[] =
    "-rdc* --relocatable* " KB_ARCHITECTURE_OPTIONS
    " -code* --gpu-code* -ccbin* --compiler-bindir* "
    "-default-stream* --default-stream* -cudart* --cudart* -optf* --options-file* -dlto -Xnvlink*";
/* Text in a source or an option that changes what nvcc generates. */
static const char NVCC_WORDS[] =
    "CUDA_API_PER_THREAD_DEFAULT_STREAM -funsigned-char -fsigned-char -fshort- -fpack-struct";

kb_error *kb_obstacle_error(const kb_job *job, kb_obstacle obstacle)
{
    const kb_snapshot *snapshot = &job->program->snapshot;
    if (!obstacle.what) return NULL;
    if (obstacle.at->file >= snapshot->files.count)
        return KB_NEEDS_NVCC("%s, in a header", obstacle.what);
    return KB_NEEDS_NVCC("%s, at %s:%u", obstacle.what,
                         snapshot->files.items[obstacle.at->file].path, obstacle.at->line);
}

static const char *runtime_folder(kb_job *job)
{
    return kb_cuda_runtime_folder(job, kb_toolchain_choose(job, KB_NVRTC),
                                  kb_nvrtc_header_folders(job));
}

/* Returns what the machine lacks for this route, or NULL. */
static const char *lack(kb_job *job)
{
    if (!kb_find_cxx(job->arena).count) return "a machine with no C++ compiler";
    if (!kb_toolchain_choose(job, KB_NVRTC)->path) return "a machine with no NVRTC";
    if (kb_nvrtc_lacks_headers(job)) return "an NVRTC with no headers of its version";
    return job->target->is_emulated || runtime_folder(job)
               ? NULL
               : "an NVRTC with no runtime library of its version";
}

/* One library holds the code for all of a bundle's GPUs, and only nvcc makes such a library. */
static bool is_for_several_gpus(const kb_job *job)
{
    return job->target->bundled && job->target->is_gpu;
}

bool kb_halves_are_possible(kb_job *job) { return !is_for_several_gpus(job) && !lack(job); }

static bool any_has(const kb_strings *texts, const char *word)
{
    KB_EACH (text, *texts)
        if (strstr(*text, word)) return true;
    return false;
}

/* Finds a use of the libraries that launch kernels of their own, which NVRTC cannot read. */
static kb_obstacle find_algorithms(const kb_job *job)
{
    for (size_t file = 0; file < job->program->snapshot.files.count; file++)
        for (const kb_token *at = job->outline.tokenized_files[file].tokens.items + 1; at->kind;
             at++) {
            bool is_scope = kb_token_is(at + 1, "::");
            if (kb_token_is(at, "thrust") && (is_scope || kb_token_is(at - 1, "namespace")))
                return (kb_obstacle){"Thrust", at};
            if (kb_token_is(at, "cub") && is_scope && kb_token_in(at + 2, "Device*"))
                return (kb_obstacle){"CUB's device-wide algorithms", at};
        }
    return (kb_obstacle){0};
}

/* Fails if the job shows, before anything is compiled, that it needs nvcc. */
static kb_error *validate(kb_job *job)
{
    const kb_program *program = job->program;
    kb_strings words = {0}, texts = {0};
    if (is_for_several_gpus(job)) return KB_NEEDS_NVCC("a bundle with host code");
    const char *option = kb_program_option(program, NVCC_OPTIONS);
    if (option) return KB_NEEDS_NVCC("the option %s", option);
    if (kb_nvcc_has_hidden_options(job->arena))
        return KB_NEEDS_NVCC("the options in NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS");
    kb_add_words(job, &words, NVCC_WORDS);
    KB_EACH (file, program->snapshot.files) kb_add_argument(job, &texts, file->text);
    KB_EACH (word, words)
        if (any_has(&program->options, *word) || any_has(&program->defines, *word) ||
            (**word != '-' && any_has(&texts, *word)))
            return KB_NEEDS_NVCC("%s", *word);
    KB_TRY(kb_obstacle_error(job, find_algorithms(job)));
    const char *lacking = lack(job);
    return lacking ? KB_NEEDS_NVCC("%s", lacking) : NULL;
}

static kb_error *start_guest(kb_halves *h)
{
    const char *source = h->defers ? "kb_guest/cuda/at_use.cpp" : "kb_guest/cuda/halves.cpp";
    if (h->job->target->is_gpu) return kb_host_build_start_guest(&h->build, source);
    KB_TRY(kb_emulated_start_guest(&h->build, source));
    return kb_emulated_start_runtime(&h->build, kb_nvrtc_header_folders(h->job));
}

typedef struct piece_turn {
    kb_piece *piece;
    size_t children; /* How many of the job's commands must end before the piece's next step. */
} piece_turn;

/* Compiles the pieces from `first` on. A device half starts beside its host half, unless it has to
 * wait for the instances that the host's object asks for. */
static kb_error *compile_pieces(kb_halves *h, size_t first)
{
    kb_job *job = h->job;
    KB_LIST(piece_turn) turns = {0};
    size_t with_device = 0;
    for (int has_device_half = 2; has_device_half--;) /* Those take longest, so they go first. */
        for (kb_piece *piece = h->pieces + first; piece < h->pieces + h->count; piece++)
            if (piece->has_device_half == has_device_half) KB_APPEND(job->arena, turns, {piece});
    kb_progress_step(job, "compiling host code", turns.count);
    KB_EACH (turn, turns) {
        KB_TRY(kb_piece_start_preprocessing(h, turn->piece));
        turn->children = job->children.count;
    }
    if (!first) KB_TRY(start_guest(h));
    KB_EACH (turn, turns) {
        kb_piece *piece = turn->piece;
        KB_TRY(kb_job_wait_for(job, turn->children));
        KB_TRY(kb_piece_start_host(h, piece));
        turn->children = job->children.count;
        if (!piece->has_device_half) continue;
        KB_TRY(kb_piece_read_device_text(h, piece));
        if (!piece->has_instances && !h->defers) KB_TRY(kb_piece_start_device(job, piece, false));
    }
    KB_EACH (turn, turns) {
        kb_piece *piece = turn->piece;
        KB_TRY(kb_job_wait_for(job, turn->children));
        KB_TRY(kb_piece_finish_host(h, piece));
        if (piece->has_device_half && !piece->code_pass && !h->defers)
            KB_TRY(kb_piece_start_device(job, piece, false));
        with_device += piece->code_pass != NULL;
    }
    kb_progress_step(job, "compiling device code", with_device);
    KB_EACH (turn, turns) {
        if (!turn->piece->code_pass) continue;
        KB_TRY(kb_piece_finish_device(job, turn->piece));
        kb_progress_advance(job);
    }
    return NULL;
}

static kb_error *compile_units(kb_halves *h)
{
    kb_job *job = h->job;
    h->count = job->program->snapshot.unit_count;
    h->pieces = kb_alloc(job->arena, h->count + 1, sizeof *h->pieces);
    for (size_t unit = 0; unit < h->count; unit++)
        h->pieces[unit] = (kb_piece){kb_format(job->arena, "kb_unit_%zu.cu", unit),
                                     kb_format(job->arena, "kb_unit_%zu", unit),
                                     .is_cuda = !kb_unit_is_for_host_compiler(job, unit),
                                     .has_device_half = kb_unit_has_device_half(job, unit)};
    KB_TRY(compile_pieces(h, 0));
    for (size_t unit = 0; unit < h->count; unit++) h->build.decls[unit] = h->pieces[unit].decls;
    KB_TRY(kb_host_build_read_objects(&h->build));
    if (!kb_needs_step_kernel(job)) return NULL;
    h->pieces[h->count++] =
        (kb_piece){"kb_guest/pytorch/kb_steps.cu", "kb_steps", true, true, true};
    kb_add_argument(job, &h->build.linked, "kb_steps.o");
    return compile_pieces(h, h->count - 1);
}

/* Each unit's device code is loaded by itself, and the core finds a variable by its name. So no two
 * may have a variable of one name, whether the source means them to be one variable or two. */
static kb_error *validate_variables(kb_job *job, const kb_ptx_files *files)
{
    kb_map seen = {0};
    KB_EACH (file, *files) {
        kb_ptx ptx = kb_ptx_parse(job->arena, files->count > 1 ? file->text : "");
        KB_EACH (variable, ptx.variables) {
            const char *name = (*variable)->name;
            if (kb_source_mentions(job, name) && !kb_is_constant_static(job, name) &&
                !kb_is_host_constant(job, name) && !kb_set_add(job->arena, &seen, name))
                return KB_NEEDS_NVCC("the device variable %s, which several files have",
                                     kb_variable_name(job->arena, name));
        }
    }
    return NULL;
}

static void list_host_constants(kb_halves *h)
{
    kb_job *job = h->job;
    kb_map twins = {0}; /* One unit's constant may have the name of another's device variable. */
    for (const kb_piece *piece = h->pieces; piece < h->pieces + h->count; piece++)
        KB_EACH (twin, piece->twins)
            if (twin->kind != KB_TWIN_KERNEL)
                kb_set_add(job->arena, &twins,
                           kb_unqualified(kb_demangled_name(job->arena, twin->name)));
    for (const kb_piece *piece = h->pieces; piece < h->pieces + h->count; piece++)
        KB_EACH (name, piece->half.constants)
            if (!kb_map_get(&twins, *name)) kb_set_add(job->arena, &job->host_constants, *name);
}

/* Lists the units' PTX. For a late build, it is first rewritten to use the module's variables. */
static kb_error *gather_ptx(kb_halves *h, kb_ptx_files *out)
{
    kb_job *job = h->job;
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        if (h->pieces[unit].ptx) KB_APPEND(job->arena, *out, {unit, h->pieces[unit].ptx});
    list_host_constants(h);
    KB_TRY(validate_variables(job, out));
    if (!kb_job_is_late(job) || !kb_late_rewrite_ptx(job, out)) return NULL;
    KB_EACH (file, *out) {
        kb_piece *piece = &h->pieces[file->unit];
        piece->ptx = file->text;
        KB_TRY(kb_nvrtc_assemble(&piece->session, piece->ptx, &piece->cubin));
    }
    return NULL;
}

/* Keeps what kb_build_one_kernel needs. Kernels that are compiled apart cannot share variables. */
static kb_error *defer_kernels(kb_halves *h)
{
    kb_job *job = h->job;
    KB_EACH (twin, h->pieces->twins)
        if (twin->kind != KB_TWIN_KERNEL)
            return KB_NEEDS_NVCC("a variable with " KB_COMPILE_AT_USE);
    job->binary.deferred =
        (kb_deferred){h->pieces->device.text, h->nvrtc->path, *kb_nvrtc_header_folders(job)};
    kb_add_argument(job, &job->dependencies, h->nvrtc->path);
    return NULL;
}

/* A kernel whose definition was not recognised would run on the host, with no error. */
static kb_error *validate_stubs(const kb_halves *h)
{
    kb_job *job = h->job;
    kb_map stubs = {0};
    for (const kb_piece *piece = h->pieces; piece < h->pieces + h->count; piece++)
        KB_EACH (twin, piece->twins) kb_set_add(job->arena, &stubs, twin->symbol->name);
    KB_EACH (signature, job->binary.interface.signatures)
        if ((signature->flags & KB_SIGNATURE_KERNEL) && signature->address &&
            !kb_map_get(&stubs, signature->symbol))
            return KB_NEEDS_NVCC("the way that the kernel %s is defined", signature->name);
    return NULL;
}

static kb_error *link_halves(kb_halves *h)
{
    kb_job *job = h->job;
    kb_ptx_files files = {0};
    kb_text ptx = kb_text_new(job->arena), logs = kb_text_new(job->arena);
    kb_progress_step(job, "linking", 0);
    KB_TRY(h->defers ? defer_kernels(h) : gather_ptx(h, &files));
    KB_TRY(kb_halves_embed(h));
    KB_TRY(kb_job_wait(job));
    if (job->target->is_emulated) {
        kb_emulated_keep_ptx(job, &files);
        KB_TRY(kb_emulated_link(&h->build, kb_nvrtc_header_folders(job)));
    } else {
        KB_TRY(kb_cuda_link(&h->build, h->nvrtc, runtime_folder(job),
                            h->defers ? KB_CUDA_WRAPPED_FOR_USE : ""));
    }
    KB_TRY(validate_stubs(h));
    KB_TRY(kb_halves_place_twins(h));
    KB_EACH (file, files) {
        KB_TRY(kb_piece_compare_layouts(job, &h->pieces[file->unit]));
        kb_text_put(&ptx, file->text);
        kb_text_put(&logs, h->pieces[file->unit].log);
    }
    kb_note_kernels(job, ptx.data, logs.data);
    kb_list_device_symbols(job, &files, NULL);
    job->binary.cuda_version = h->nvrtc->version;
    return NULL;
}

kb_error *kb_build_in_halves(kb_job *job)
{
    KB_TRY(validate(job));
    kb_halves h = {job, .nvrtc = kb_toolchain_choose(job, KB_NVRTC)};
    h.defers = job->target->is_gpu && kb_program_defines(job->program, KB_COMPILE_AT_USE) &&
               job->program->snapshot.unit_count == 1 && !kb_job_is_late(job);
    kb_job_set_target(job, h.nvrtc->target);
    KB_TRY(kb_host_build_begin(job, &h.build));
    if (h.build.uses_framework) return KB_NEEDS_NVCC("a framework's installed headers");
    KB_TRY(kb_emulated_provide_cuda_12(&h.build, kb_nvrtc_header_folders(job)));
    KB_TRY(compile_units(&h));
    return link_halves(&h);
}
