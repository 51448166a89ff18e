/* Compiles a bundle. A bundle runs with no compiler, so every probe that a call might need is built
 * in advance. Each such probe is a "question"; one build for each target answers them all. */
#include <stdio.h>

#include "module/module.h"

typedef struct question {
    kb_probe probe;
    const char *spelling; /* The instance that the probe asks for; or NULL. */
    bool is_required;
    const kb_signature *owner; /* The function whose default the probe asks for; or NULL. */
    size_t param;
} question;

typedef KB_LIST(question) questions;

typedef struct bundling {
    kb_arena *arena;
    const kb_program *original;
    kb_program program;
    const char *const *instances;
    const kb_used_instances *used_instances;
    kb_bundle bundle;

    /* For the target that is being built: */
    kb_target target;
    questions answered;
    kb_binary binary; /* The latest build, which has all of `answered`. */
} bundling;

/* Builds again with the probes in `asked` added. If that fails, bisects `asked` to find the probes
 * that do not compile. Those are dropped, or are an error if `is_required` is set. */
static kb_error *ask(bundling *s, const question *asked, size_t count)
{
    if (!count) return NULL;
    size_t known = s->answered.count;
    kb_probe *probes = kb_alloc(s->arena, known + count, sizeof *probes);
    for (size_t i = 0; i < known + count; i++)
        probes[i] = i < known ? s->answered.items[i].probe : asked[i - known].probe;
    kb_probe joined = kb_probe_joined(s->arena, probes, known + count);
    kb_binary binary;
    kb_error *err = kb_build(s->arena, &s->program, &s->target, &joined, NULL, &binary);
    if (!err) {
        for (size_t i = 0; i < count; i++) KB_APPEND(s->arena, s->answered, asked[i]);
        s->binary = binary;
        return NULL;
    }
    if (count == 1 && asked->is_required)
        return kb_error_prefix(err, "building %s: ", asked->spelling);
    /* Drop a probe only for a compile error. Any other failure, such as Ctrl-C, ends the build. */
    if (kb_error_detail(err) != KB_BUILD_DOES_NOT_COMPILE &&
        kb_error_detail(err) != KB_BUILD_NOT_A_FUNCTION)
        return err;
    kb_error_free(err);
    if (count == 1) return NULL;
    KB_TRY(ask(s, asked, count / 2));
    return ask(s, asked + count / 2, count - count / 2);
}

static kb_error *question_for(bundling *s, const char *spelling, question *out)
{
    KB_TRY(kb_check_fragment(spelling));
    size_t size = strcspn(spelling, "<(");
    const kb_signature *general;
    kb_error *unknown = kb_signature_named(
        &s->binary.interface, s->bundle.name,
        kb_without_spaces(s->arena, kb_copy(s->arena, spelling, size)), &general);
    if (!unknown) spelling = kb_format(s->arena, "%s%s", general->name, spelling + size);
    *out = (question){kb_probe_spelling(s->arena, spelling, unknown ? 0 : general->unit), spelling,
                      .is_required = true};
    if (!unknown) return NULL;
    /* An unknown name may be a template that a macro hides from the lexer, so try to build it. */
    kb_binary binary;
    kb_error *err = kb_build(s->arena, &s->program, &s->target, &out->probe, NULL, &binary);
    if (err) return kb_error_first(unknown, err);
    kb_error_free(unknown);
    return NULL;
}

static bool is_users_own(const bundling *s, const kb_signature *signature)
{
    KB_EACH (file, s->program.snapshot.files)
        if (kb_starts_with(signature->location, file->path) &&
            signature->location[strlen(file->path)] == ':')
            return file->is_own;
    return false;
}

/* True for a function with no code yet, unless it has a template parameter with no default. */
static bool needs_no_arguments(const kb_signature *signature)
{
    bool found = signature->flags & KB_SIGNATURE_UNBUILT;
    KB_EACH (param, signature->template_params) found = found && *param->default_text;
    return found;
}

static kb_error *ask_for_functions(bundling *s)
{
    questions asked = {0};
    for (const char *const *spelling = s->instances; spelling && *spelling; spelling++)
        KB_TRY(question_for(s, *spelling, KB_PUSH(s->arena, asked)));
    KB_EACH (used, *s->used_instances)
        KB_APPEND(s->arena, asked, {used->probe, used->spelling, .is_required = true});
    KB_EACH (signature, s->binary.interface.signatures) {
        if (!needs_no_arguments(signature) || !is_users_own(s, signature)) continue;
        /* In a source with only kernels, skip member functions, which would add host code. */
        if (kb_signature_is_member(signature) && !s->binary.library.size) continue;
        const char **defaults =
            kb_alloc(s->arena, signature->template_params.count, sizeof *defaults);
        KB_APPEND(s->arena, asked,
                  {kb_probe_instance(s->arena, signature, defaults,
                                     kb_is_overloaded(&s->binary.interface, signature)),
                   signature->name});
    }
    return ask(s, asked.items, asked.count);
}

static kb_error *ask_for_defaults(bundling *s)
{
    questions asked = {0};
    KB_EACH (signature, s->binary.interface.signatures) {
        if ((signature->flags & KB_SIGNATURE_UNBUILT) || *signature->refusal) continue;
        KB_EACH (param, signature->params) {
            if (!*param->default_text || kb_default_is_literal(param)) continue;
            if ((signature->flags & KB_SIGNATURE_TENSORS) && !param->type->dtype.bits) continue;
            KB_APPEND(s->arena, asked,
                      {kb_default_probe(s->arena, &s->binary.interface, signature, param),
                       .owner = signature, .param = (size_t)(param - signature->params.items)});
        }
    }
    return ask(s, asked.items, asked.count);
}

/* Does not compare symbols: in an unnamed namespace, they change from one build to the next. */
static bool is_same_function(const kb_signature *a, const kb_signature *b)
{
    return kb_equal(a->full_name, b->full_name) && kb_equal(a->location, b->location) &&
           kb_signature_same(a, b);
}

static void record_answers(bundling *s)
{
    KB_EACH (asked, s->answered) {
        size_t number = (size_t)(asked - s->answered.items) + 1;
        const kb_signature *instance = kb_interface_instance(&s->binary.interface, number);
        KB_EACH (signature, s->binary.interface.signatures) {
            if (signature == instance) KB_APPEND(s->arena, signature->aliases, asked->spelling);
            if (asked->owner && is_same_function(signature, asked->owner))
                signature->params.items[asked->param].default_probe = number;
        }
    }
}

static bool has_code_for(const bundling *s, const char *target)
{
    KB_EACH (binary, s->bundle.binaries)
        if (kb_name_in(target, binary->target)) return true;
    return false;
}

static kb_error *add_target(bundling *s, const char *name, const char *gpus)
{
    s->target = (kb_target){.is_gpu = *gpus,
                            .is_emulated = kb_equal(name, KB_EMULATED_TARGET),
                            .bundled = gpus,
                            .driver = *gpus ? kb_backend_cuda.version() : 0};
    snprintf(s->target.name, sizeof s->target.name, "%s", name);
    s->answered.count = 0;
    KB_TRY(kb_build(s->arena, &s->program, &s->target, NULL, NULL, &s->binary));
    if (!kb_program_is_drop_in(&s->program)) {
        KB_TRY(ask_for_functions(s));
        KB_TRY(ask_for_defaults(s));
    }
    record_answers(s);
    /* Skip a duplicate: for all GPUs that are too new for it, a compiler gives the same PTX. */
    if (!has_code_for(s, s->binary.target)) KB_APPEND(s->arena, s->bundle.binaries, s->binary);
    return NULL;
}

static kb_error *add_targets(bundling *s, const kb_strings *names, bool for_gpu)
{
    const char *gpus = for_gpu ? kb_joined(s->arena, names, " ") : "";
    KB_EACH (name, *names) {
        KB_TRY(add_target(s, *name, gpus));
        if (for_gpu && s->binary.library.size) break; /* One run of nvcc has built for every GPU. */
    }
    return NULL;
}

static void warn_of_missing(const bundling *s, const kb_strings *names, bool has_ptx, int newest)
{
    KB_EACH (name, *names)
        if (!kb_target_is_ptx(*name) && !has_code_for(s, *name))
            kb_warn(&s->program.callbacks,
                    "CUDA %s does not know %s, so the bundle of %s has only PTX "
                    "for that GPU",
                    kb_version_text(s->binary.cuda_version).text, *name, s->bundle.name);
    if (!has_ptx)
        kb_warn(&s->program.callbacks,
                "%s uses what only sm_%d has, so its bundle has no PTX for later GPUs",
                s->bundle.name, newest);
}

/* Builds for the `wanted` GPUs, plus PTX for later ones. A source may need a later GPU than the
 * oldest default one, or use features that PTX for later GPUs lacks. So a failed build is retried
 * without the oldest GPU, then without PTX, then without both. */
static kb_error *add_gpus(bundling *s, kb_strings wanted, bool are_default)
{
    enum { NO_FIRST = 1, NO_PTX = 2 };
    const char *option = kb_program_option(&s->program, KB_ARCHITECTURE_OPTIONS);
    if (option)
        return kb_errorf(KB_ERR_VALUE, "a bundle has its own list of architectures; leave out %s",
                         option);
    int newest = 0;
    KB_EACH (name, wanted)
        if (kb_target_capability(*name) > newest) newest = kb_target_capability(*name);
    int optional = (are_default && wanted.count > 1 ? NO_FIRST : 0) |
                   (kb_capability_stands_alone(newest) ? NO_PTX : 0);
    for (int dropped = 0;; dropped++) {
        if (dropped & ~optional) continue;
        kb_strings names = {0};
        KB_EACH (name, wanted)
            if (name > wanted.items || !(dropped & NO_FIRST)) KB_APPEND(s->arena, names, *name);
        if (!(dropped & NO_PTX))
            KB_APPEND(s->arena, names, kb_format(s->arena, "compute_%d", newest));
        s->bundle.binaries.count = 0;
        kb_error *err = add_targets(s, &names, true);
        if (!err) warn_of_missing(s, &names, !(dropped & NO_PTX), newest);
        if (!err && (dropped & NO_FIRST))
            kb_warn(&s->program.callbacks,
                    "%s needs a later GPU than %s, so its bundle leaves that GPU out",
                    s->bundle.name, wanted.items[0]);
        if (!err || dropped == optional || kb_error_detail(err) != KB_BUILD_DOES_NOT_COMPILE)
            return err;
        kb_error_free(err);
    }
}

static void warn_of_bare_templates(const bundling *s)
{
    const kb_interface *interface = &s->binary.interface;
    KB_EACH (declared, interface->signatures) {
        bool is_bare = (declared->flags & KB_SIGNATURE_UNBUILT) &&
                       (declared->flags & KB_SIGNATURE_KERNEL) && is_users_own(s, declared);
        KB_EACH (other, interface->signatures)
            is_bare = is_bare && !((other->flags & KB_SIGNATURE_INSTANCE) &&
                                   kb_equal(other->name, declared->name));
        if (is_bare)
            kb_warn(&s->program.callbacks,
                    "the bundle has no instance of the kernel %s (%s), so it cannot be "
                    "called; list the instances that you need, as in %s<...>",
                    declared->name, declared->location, declared->name);
    }
}

static kb_error *read_archs(kb_arena *arena, const char *const *archs, kb_strings *gpus,
                            kb_strings *cpus)
{
    for (; *archs; archs++) {
        if (kb_equal(*archs, "cpu")) {
            if (!cpus->count) KB_APPEND(arena, *cpus, KB_EMULATED_TARGET);
            continue;
        }
        const char *name;
        if (!kb_gpu_target_named(arena, *archs, &name))
            return kb_errorf(KB_ERR_VALUE,
                             "'%s' is no architecture; write each like 90, sm_90, 9.0 or cpu",
                             *archs);
        if (kb_target_capability(name) < KB_OLDEST_CAPABILITY)
            return kb_errorf(KB_ERR_VALUE, "%s is too old; kernbind needs sm_%d or later", name,
                             KB_OLDEST_CAPABILITY);
        if (!kb_name_in(name, kb_joined(arena, gpus, " "))) KB_APPEND(arena, *gpus, name);
    }
    return gpus->count || cpus->count
               ? NULL
               : kb_errorf(KB_ERR_VALUE, "a bundle needs at least one architecture");
}

/* Repeats a failed build with the sources' real paths, so the compiler can quote the bad line. */
static kb_error *with_real_paths(bundling *s, kb_error *err)
{
    kb_binary binary;
    if (kb_error_detail(err) != KB_BUILD_DOES_NOT_COMPILE) return err;
    return kb_error_first(kb_build(s->arena, s->original, &s->target, NULL, NULL, &binary), err);
}

/* Returns whether leaving out the failed target could help. The GPUs are built first, so a compile
 * error for a GPU is assumed to be a mistake in the source, which would fail on any target. */
static bool is_fault_of_target(const bundling *s, const kb_error *err)
{
    int detail = kb_error_detail(err);
    bool is_sources = detail == KB_BUILD_DOES_NOT_COMPILE || detail == KB_BUILD_NO_FUNCTION;
    return kb_error_code(err) == KB_ERR_COMPILE && !(s->target.is_gpu && is_sources);
}

kb_error *kb_bundle_compile(kb_arena *arena, const kb_program *program,
                            const kb_bundle_options *contents, const char *const *archs,
                            const kb_used_instances *used_instances, kb_bytes *out)
{
    kb_bundle_options known = {0};
    if (contents) kb_copy_sized(&known, contents, sizeof known, contents->struct_size);
    bundling s = {arena, program, kb_program_relocated(arena, program), known.instances,
                  used_instances ? used_instances : &(kb_used_instances){0}};
    s.bundle = (kb_bundle){s.program.snapshot.files.items[0].path, KB_MACHINE, program->identity};
    kb_strings gpus = {0}, cpus = {0};
    KB_TRY(read_archs(arena, known.archs ? known.archs : archs, &gpus, &cpus));

    kb_error *err = gpus.count ? add_gpus(&s, gpus, !known.archs) : NULL;
    if (!err) err = add_targets(&s, &cpus, false);
    if (err) err = with_real_paths(&s, err);
    if (err && gpus.count && cpus.count && is_fault_of_target(&s, err))
        return kb_error_prefix(err, "for the %s, which you can leave out of the architectures: ",
                               s.target.is_gpu ? "GPUs" : "CPU");
    if (err) return err;
    if (!used_instances) warn_of_bare_templates(&s);
    *out = kb_bundle_write(arena, &s.bundle);
    return NULL;
}
