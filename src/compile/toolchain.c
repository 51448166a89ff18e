#include "compile/toolchain.h"

#include <stdlib.h>

enum { OLDEST_GPU_OF_CUDA_13 = 75 };

typedef struct needs {
    const char *target; /* The job's target, or "" if there is no GPU to build for. */
    kb_strings targets; /* `target` alone, or all of a bundle's targets. */
    int driver;         /* The driver's CUDA version; 0 if the code need not run on this machine. */
    int major;          /* The major version of CUDA that the compiler must have, or 0. */
    const char *major_of; /* What has that version. */
} needs;

typedef struct candidate {
    kb_installed installed;
    const char *problem; /* Why the compiler cannot be used at all, or NULL. */
    int version;
    kb_nvrtc api;
    kb_capabilities known;
} candidate;

static const char *ask_nvcc(kb_job *job, candidate *c, const char *option)
{
    kb_strings command = {0};
    kb_bytes printed = {0};
    kb_add_argument(job, &command, c->installed.path);
    kb_add_argument(job, &command, option);
    kb_error *err = kb_job_output(job, &command, &printed);
    if (err) c->problem = kb_format(job->arena, "does not run: %s", kb_error_message(err));
    job->nvcc_was_stopped |= kb_error_detail(err) == KB_BUILD_STOPPED;
    kb_error_free(err);
    return err ? "" : (const char *)printed.data;
}

static void examine_nvcc(kb_job *job, candidate *c)
{
    static const char release[] = "release ";
    const char *at = strstr(ask_nvcc(job, c, "--version"), release);
    char *end = NULL;
    if (at) c->version = 1000 * (int)strtol(at + strlen(release), &end, 10);
    if (end && *end == '.') c->version += 10 * (int)strtol(end + 1, NULL, 10);
    if (!c->version && !c->problem) c->problem = "does not give its version";
    if (c->version < KB_OLDEST_CUDA) return;
    for (at = ask_nvcc(job, c, "--list-gpu-arch"); (at = strstr(at, "compute_")); at++)
        KB_APPEND(job->arena, c->known, kb_target_capability(at));
}

/* Returns why a compiler of that major version cannot be used, or NULL if it can. */
static const char *rejection_of_major(kb_arena *arena, int major, const needs *n)
{
    if (!kb_driver_runs(n->driver, 1000 * major, false))
        return kb_format(arena, "is CUDA %d, and the driver runs only CUDA %d", major,
                         n->driver / 1000);
    if (major && n->major && major != n->major)
        return kb_format(arena, "is CUDA %d, and %s is CUDA %d", major, n->major_of, n->major);
    return NULL;
}

static candidate examine(kb_job *job, kb_tool_kind kind, const kb_installed *installed,
                         const needs *n)
{
    candidate c = {*installed};
    if (kind == KB_NVCC) {
        examine_nvcc(job, &c);
        return c;
    }
    /* Loading NVRTC takes milliseconds, so first try to reject it by the version in its name. */
    const char *suffix = strstr(kb_file_name(installed->path), ".so.");
    int major = suffix ? (int)strtol(suffix + strlen(".so."), NULL, 10) : 0;
    if ((c.problem = rejection_of_major(job->arena, major, n))) return c;
    kb_error *err = kb_nvrtc_load(job->arena, installed->path, &c.api, &c.version, &c.known);
    if (err) c.problem = kb_format(job->arena, "does not load: %s", kb_error_message(err));
    kb_error_free(err);
    return c;
}

/* Returns the newest compute capability up to `wanted` that the compiler knows, or 0. */
static int newest_known(const candidate *c, int wanted)
{
    int newest = 0;
    KB_EACH (known, c->known)
        if (*known <= wanted && *known > newest) newest = *known;
    return newest;
}

static const char *built_for(kb_arena *arena, const candidate *c, const char *target)
{
    int wanted = kb_target_capability(target), known = newest_known(c, wanted);
    return known == wanted ? target : kb_format(arena, "compute_%d", known);
}

static const char *targets_of(kb_arena *arena, const candidate *c, const needs *n)
{
    kb_strings built = {0};
    KB_EACH (target, n->targets) {
        const char *name = built_for(arena, c, *target);
        if (!kb_name_in(name, kb_joined(arena, &built, " "))) KB_APPEND(arena, built, name);
    }
    return kb_joined(arena, &built, " ");
}

/* Returns the first target whose exact capability the compiler does not know, or NULL. */
static const char *unknown_target(const candidate *c, const needs *n)
{
    KB_EACH (target, n->targets)
        if (newest_known(c, kb_target_capability(*target)) != kb_target_capability(*target))
            return *target;
    return NULL;
}

/* Returns why the compiler cannot be used for this job, or NULL if it can. */
static const char *rejection(kb_job *job, const candidate *c, const needs *n)
{
    kb_arena *arena = job->arena;
    if (c->problem) return c->problem;
    const char *is = kb_format(arena, "is CUDA %s", kb_version_text(c->version).text);
    if (c->version < KB_OLDEST_CUDA)
        return kb_format(arena, "%s, and kernbind needs %s or later", is,
                         kb_version_text(KB_OLDEST_CUDA).text);
    KB_EACH (target, n->targets)
        if (!newest_known(c, kb_target_capability(*target)))
            return kb_format(arena, "%s, which cannot build for %s", is, *target);
    const char *why = rejection_of_major(arena, c->version / 1000, n);
    /* A bundle's PTX is for later GPUs, so this machine's driver need not compile it. */
    if (why || job->target->bundled || !kb_target_is_ptx(built_for(arena, c, n->target)) ||
        kb_driver_runs(n->driver, c->version, true))
        return why;
    return kb_format(arena, "%s, and the driver compiles PTX only up to CUDA %s%s", is,
                     kb_version_text(n->driver).text,
                     n->target == job->target->name ? "" : ", so unset KERNBIND_PTX to use it");
}

static kb_installations installed_of(kb_job *job, kb_tool_kind kind)
{
    if (!job->installed[kind].count)
        job->installed[kind] = kb_list_installed(job->arena, job->program, kind);
    return job->installed[kind];
}

/* Chooses the first compiler that knows every target, or else the newest, which will emit PTX. */
static kb_tool choose_among(kb_job *job, kb_tool_kind kind, const needs *n, bool cuda_home_only)
{
    kb_arena *arena = job->arena;
    kb_installations all = installed_of(job, kind);
    kb_tool tool = {0};
    const char *shortfall = NULL; /* Why the best so far, `tool`, is not ideal. */
    KB_EACH (installed, all) {
        if (cuda_home_only && !installed->in_cuda_home) break;
        candidate c = examine(job, kind, installed, n);
        const char *why = rejection(job, &c, n), *unknown = why ? NULL : unknown_target(&c, n);
        bool is_taken = !why && (!unknown || c.version > tool.version);
        if (unknown)
            why = kb_format(arena, "is CUDA %s, which does not know %s",
                            kb_version_text(c.version).text, unknown);
        if (why) why = kb_format(arena, "%s %s", installed->path, why);
        const char *loser = is_taken ? shortfall : why;
        if (loser) KB_APPEND(arena, tool.passed_over, loser);
        kb_nvrtc_unload(is_taken ? &tool.api : &c.api);
        if (!is_taken) continue;
        shortfall = why;
        tool = (kb_tool){installed->path,
                         c.version,
                         c.api,
                         built_for(arena, &c, n->target),
                         targets_of(arena, &c, n),
                         .passed_over = tool.passed_over};
        tool.reason =
            unknown ? kb_format(arena,
                                "it is %s, and the newest; none knows %s, so the driver "
                                "compiles its PTX",
                                installed->place, unknown)
                    : kb_format(arena, "it is %s, and is the first suitable one", installed->place);
        if (!unknown) break;
    }
    int wheel = 0;
    KB_EACH (installed, all)
        if (!wheel) wheel = kb_wheel_major(installed->path);
    tool.displaces_wheel = wheel && wheel != tool.version / 1000;
    return tool;
}

/* Returns the PTX target that KERNBIND_PTX puts in place of the GPU's own, or NULL. */
static const char *forced_target(const kb_target *target)
{
    return target->driver && *target->name && !target->bundled ? kb_os_variable("KERNBIND_PTX")
                                                               : NULL;
}

kb_error *kb_toolchain_check_settings(kb_job *job)
{
    const char *compiler = kb_os_variable("KERNBIND_COMPILER");
    if (compiler && !kb_equal(compiler, "nvcc"))
        return kb_errorf(KB_ERR_VALUE, "KERNBIND_COMPILER is '%s'; it must be nvcc, or not set",
                         compiler);
    const char *forced = forced_target(job->target);
    int wanted = forced ? kb_target_capability(forced) : 0,
        own = kb_target_capability(job->target->name);
    if (!forced || (kb_equal(forced, kb_format(job->arena, "compute_%d", wanted)) &&
                    wanted >= KB_OLDEST_CAPABILITY && wanted <= own))
        return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "KERNBIND_PTX is '%s'; it must name PTX that this GPU runs, from compute_%d "
                     "to compute_%d",
                     forced, KB_OLDEST_CAPABILITY, own);
}

static needs needs_of(kb_job *job)
{
    const kb_target *target = job->target;
    const char *forced = forced_target(target);
    needs n = {forced ? forced : target->name, .driver = target->driver};
    if (target->is_emulated) n.target = "compute_80";
    kb_split_words(job->arena, target->bundled && target->is_gpu ? target->bundled : n.target,
                   &n.targets);
    return n;
}

int kb_toolchain_newest_major(kb_job *job)
{
    needs n = needs_of(job);
    bool needs_12 = n.driver / 1000 == 12;
    KB_EACH (target, n.targets) needs_12 |= kb_target_capability(*target) < OLDEST_GPU_OF_CUDA_13;
    return needs_12 ? 12 : KB_NEWEST_CUDA_MAJOR;
}

/* pip has no nvcc for CUDA 12. Any 12.x will do, since every 12.x driver runs its code. */
static const char *install_command(kb_arena *arena, kb_tool_kind kind, int major)
{
    return kind == KB_NVCC && major == 12 ? "conda install -c conda-forge cuda-nvcc cuda-version=12"
                                          : kb_format(arena, "pip install 'kernbind[cu%d]'", major);
}

const kb_tool *kb_toolchain_choose(kb_job *job, kb_tool_kind kind)
{
    if (job->tools[kind]) return job->tools[kind];
    needs n = needs_of(job);
    /* A bundle is for other machines too, so it may use a CUDA that this machine cannot run. */
    needs anywhere = {n.target, n.targets}, *for_home = job->target->bundled ? &anywhere : &n;
    kb_tool home = {0};
    bool has_home = kb_os_variable("CUDA_HOME") || kb_os_variable("CUDA_PATH");
    for (kb_tool_kind each = 0; has_home && !home.path && each < KB_TOOL_KINDS; each++)
        home = choose_among(job, each, for_home, true);
    n.major = anywhere.major = home.version / 1000;
    n.major_of = anywhere.major_of = "CUDA_HOME";
    if (job->first_build && job->first_build->library.size && job->first_build->cuda_version) {
        n.major = job->first_build->cuda_version / 1000; /* A late build calls its runtime. */
        n.major_of = "the module's runtime";
    }
    kb_tool tool = choose_among(job, kind, &n, false);
    if (!tool.path && n.driver && job->target->bundled)
        tool = choose_among(job, kind, &anywhere, false);
    kb_nvrtc_unload(&home.api);
    int major = tool.path ? tool.version / 1000 : n.major;
    tool.install =
        install_command(job->arena, kind, major ? major : kb_toolchain_newest_major(job));
    return job->tools[kind] = kb_copy(job->arena, &tool, sizeof tool);
}

/* CuPy and others use whichever NVRTC is already loaded, even if its major version does not match
 * their wheels' headers. So an NVRTC of another major version is unloaded after the build. */
void kb_toolchain_end(kb_job *job)
{
    kb_tool *nvrtc = job->tools[KB_NVRTC];
    if (nvrtc && nvrtc->displaces_wheel) kb_nvrtc_unload(&nvrtc->api);
}

/* Only a bundle's cache key lists the installed compilers, so that it is built by this
 * environment's. For a load the search is too slow, and cached code that ran here still runs. */
void kb_toolchain_hash(kb_job *job, kb_hash *key)
{
    static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "KERNBIND_PTX",
                                            "KERNBIND_COMPILER"};
    for (size_t i = 0; i < KB_COUNT(variables); i++)
        kb_hash_add_string(key, kb_os_variable(variables[i]));
    kb_hash_add(key, &job->target->driver, sizeof job->target->driver);
    kb_hash_add_string(key, kb_os_find_program(job->arena, "nvcc"));
    for (kb_tool_kind kind = 0; job->target->bundled && kind < KB_TOOL_KINDS; kind++) {
        kb_installations all = installed_of(job, kind);
        KB_EACH (installed, all) kb_hash_add_string(key, installed->path);
    }
}

kb_strings kb_tool_header_folders(kb_job *job, const kb_tool *tool)
{
    return kb_cuda_header_folders(job->arena, job->program, tool->path, tool->version / 1000);
}

const kb_strings *kb_nvrtc_header_folders(kb_job *job)
{
    if (!job->nvrtc_folders.count)
        job->nvrtc_folders = kb_tool_header_folders(job, kb_toolchain_choose(job, KB_NVRTC));
    return &job->nvrtc_folders;
}

bool kb_nvrtc_lacks_headers(kb_job *job)
{
    static const char *const one_of_each_wheel[] = {"cuda_fp16.h", "nv/target", "crt/mma.h"};
    for (size_t i = 0; i < KB_COUNT(one_of_each_wheel); i++)
        if (!kb_folder_with(job->arena, kb_nvrtc_header_folders(job), one_of_each_wheel[i]))
            return true;
    return false;
}

static void add_absence(kb_text *text, const char *heading, const kb_tool *tool)
{
    kb_text_printf(text, "%s (", heading);
    KB_EACH (why, tool->passed_over) kb_text_printf(text, "%s; ", *why);
    kb_text_printf(text,
                   "looked in CUDA_HOME, on PATH, in /usr/local and among the Python packages); "
                   "install it with `%s`",
                   tool->install);
}

kb_error *kb_toolchain_missing(kb_job *job)
{
    const kb_tool *nvrtc = job->tools[KB_NVRTC];
    kb_text text = kb_text_new(job->arena);
    if (nvrtc && !nvrtc->path) {
        add_absence(&text, "NVRTC was not found", nvrtc);
        kb_text_put(&text, ". Also, ");
    } else if (nvrtc && (!job->is_rejected || strstr(job->why_nvcc, "open source file")) &&
               kb_nvrtc_lacks_headers(job)) {
        kb_text_printf(&text,
                       "some of CUDA's headers were not found; install them with `%s`. Also, ",
                       nvrtc->install);
    } else if (!job->is_rejected) {
        kb_text_printf(&text, "nvcc is needed for %s, and ", job->why_nvcc);
    }
    add_absence(&text, "nvcc was not found", kb_toolchain_choose(job, KB_NVCC));
    kb_error *err = job->is_rejected
                        ? KB_BUILD_ERROR(KB_BUILD_DOES_NOT_COMPILE, "%s. Without nvcc, %s",
                                         text.data, job->why_nvcc)
                        : kb_errorf(KB_ERR_COMPILE, "cannot compile %s for %s: %s",
                                    job->program->snapshot.files.items[0].path,
                                    job->target->is_emulated ? "the CPU" : "a GPU", text.data);
    return job->nvcc_was_stopped ? kb_error_with_detail(KB_BUILD_STOPPED, err) : err;
}
