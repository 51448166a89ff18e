#include "compile/job.h"

#include "compile/nvrtc/passes.h"
#include "compile/progress.h"

kb_strings kb_find_cxx(kb_arena *arena)
{
    kb_strings command = {0};
    const char *setting = kb_os_variable("CXX");
    const char *path = setting ? kb_os_find_program(arena, setting) : NULL;
    if (setting && !path) { /* A command with arguments, such as "ccache g++". */
        kb_split_words(arena, setting, &command);
        if (!command.count || !(command.items[0] = kb_os_find_program(arena, command.items[0])))
            command.count = 0;
        return command;
    }
    static const char *const names[] = {"c++", "g++", "clang++"};
    for (size_t i = 0; !path && i < KB_COUNT(names); i++)
        path = kb_os_find_program(arena, names[i]);
    if (path) KB_APPEND(arena, command, path);
    return command;
}

void kb_job_set_target(kb_job *job, const char *offered)
{
    job->binary.target = job->needs_sm_90 ? "compute_90" : offered;
}

bool kb_job_keeps_every_access(const kb_job *job)
{
    return job->target->is_checked || kb_program_option(job->program, "-G --device-debug");
}

const char *kb_job_architecture(const kb_job *job, const char *target)
{
    int number = kb_target_capability(target);
    bool has_own_features = kb_capability_stands_alone(number) && !kb_target_is_ptx(target);
    return kb_format(job->arena, "%d%s", number, has_own_features ? "a" : "");
}

bool kb_job_wants_lines(const kb_job *job, int compiler_version)
{
    /* CUDA 12.0's assembler crashes on the line information of inlined code for Hopper. */
    if (job->target->is_gpu && compiler_version < 12010 &&
        kb_target_capability(job->binary.target) >= 90)
        return false;
    /* Line information slows the compiler, and a call waits for a kernel built at first use. */
    if (job->probe.is_stub) return false;
    /* The compiler writes paths into PTX unescaped, so a quote would end the string. */
    KB_EACH (file, job->program->snapshot.files)
        if (strchr(file->path, '"')) return false;
    return !(job->target->bundled && job->target->is_gpu) && !kb_job_keeps_every_access(job);
}

/* Probes use CUDA's qualifiers, which plain C++ lacks. */
static const char WITHOUT_CUDA[] = "#if !defined(__CUDACC__) && !defined(__device__)\n"
                                   "#define __device__\n#define __host__\n#endif\n";

const char *kb_job_unit_text(kb_job *job, size_t unit, const char *prelude)
{
    kb_text text = kb_text_new(job->arena);
    kb_text_printf(&text, "%s#include <kb_windows.h>\n", prelude);
    if (job->needs_cuda_12) kb_text_put(&text, "#include <kb_cub_12.h>\n");
    KB_EACH (define, job->program->defines) kb_text_printf(&text, "%s\n", *define);
    kb_text_printf(&text, "#include \"%s\"\n", kb_snapshot_copy_name(job->arena, unit));
    if (job->probe.unit == KB_EVERY_UNIT)
        kb_text_printf(&text, "#define " KB_PROBE_UNIT " %zu\n", unit);
    if (unit == job->probe.unit || job->probe.unit == KB_EVERY_UNIT)
        kb_text_printf(&text, "%s#line 1 \"" KB_PROBE_FILE "\"\n%s\n", WITHOUT_CUDA,
                       job->probe.text);
    return text.data;
}

/* Replaces the names of the job's symlinks in a compiler's message with the real folders. */
static const char *with_real_folders(kb_job *job, const char *line)
{
    kb_text text = kb_text_new(job->arena);
    for (const char *at; job->folder && (at = strstr(line, "kb_"));) {
        size_t size = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789_");
        const char *name = kb_copy(job->arena, at, size),
                   *real = at[size] == '/' ? kb_job_linked_path(job, name) : NULL;
        kb_text_add(&text, line, (size_t)(at - line));
        kb_text_put(&text, real ? real : name);
        line = at + size;
    }
    kb_text_put(&text, line);
    return text.data;
}

kb_error *kb_job_diagnostics(kb_job *job, const char *log)
{
    kb_text text = kb_text_new(job->arena);
    kb_strings lines = kb_split(job->arena, log, '\n');
    KB_EACH (logged, lines) {
        const char *line = with_real_folders(job, *logged);
        /* Drop the lines that only say that a generated unit included the user's file. */
        bool noise = strstr(line, "kb_unit_") &&
                     (strstr(line, " from ") || strstr(line, "in the compilation of"));
        noise |= kb_starts_with(line, "ptxas info") || strstr(line, " bytes spill stores, ");
        if (!noise) kb_text_printf(&text, "\n%s", line);
    }
    while (text.size && text.data[text.size - 1] == '\n') text.data[--text.size] = 0;
    if (job->program->prebuilt)
        return kb_errorf(KB_ERR_COMPILE, "%s:%s",
                         job->program->snapshot.unit_count
                             ? "the headers do not compile as C++"
                             : "the code that calls the library does not compile",
                         text.data);
    return KB_BUILD_ERROR(KB_BUILD_DOES_NOT_COMPILE, "%s does not compile for %s:%s",
                          job->program->snapshot.files.items[0].path,
                          job->target->is_gpu ? job->binary.target : "the CPU", text.data);
}

const char *kb_first_error(kb_arena *arena, const char *message)
{
    kb_strings lines = kb_split(arena, message, '\n');
    KB_EACH (line, lines)
        if (strstr(*line, "error") || strstr(*line, "undefined reference")) return *line;
    return "";
}

kb_error *kb_job_path(kb_job *job, const char *name, const char **out_path)
{
    if (!job->folder) KB_TRY(kb_os_temporary_folder(job->arena, &job->folder));
    *out_path = kb_format(job->arena, "%s/%s", job->folder, name);
    return NULL;
}

const char *kb_job_linked_path(kb_job *job, const char *name)
{
    if (!kb_name_in(name, KB_USER_FOLDER_PREFIX "* " KB_SYSTEM_FOLDER_PREFIX "*")) return NULL;
    const char *real =
        kb_os_real_path(job->arena, kb_format(job->arena, "%s/%s", job->folder, name));
    return real && !kb_starts_with(real, job->folder) ? real : NULL;
}

kb_error *kb_job_write(kb_job *job, const char *name, const char *text)
{
    const char *path;
    KB_TRY(kb_job_path(job, name, &path));
    if (strchr(name, '/')) KB_TRY(kb_os_private_folder(kb_folder_of(job->arena, path)));
    return kb_os_write(path, text, strlen(text));
}

kb_error *kb_job_read(kb_job *job, const char *name, kb_bytes *out)
{
    const char *path;
    KB_TRY(kb_job_path(job, name, &path));
    if (!kb_os_is_file(path))
        return kb_errorf(KB_ERR_COMPILE, "the compiler did not write %s; check the options", name);
    return kb_os_read(job->arena, path, SIZE_MAX / 4, out);
}

void kb_add_argument(kb_job *job, kb_strings *command, const char *argument)
{
    KB_APPEND(job->arena, *command, argument);
}

void kb_add_words(kb_job *job, kb_strings *command, const char *words)
{
    kb_split_words(job->arena, words, command);
}

static kb_error *wait_for_one(kb_job *job)
{
    const kb_child *child = &job->children.items[job->children_done++];
    int status = kb_os_wait(child->id);
    if (child->is_unit) kb_progress_advance(job);
    if (!status) return NULL;
    if (status < 0) return KB_STOPPED_ERROR(" by signal %d", -status);
    kb_bytes log;
    KB_TRY(kb_job_read(job, child->log, &log));
    /* Signs that memory or disk space ran out, in the words of gcc, clang, nvcc and the system. */
    static const char *const signs[] = {"Killed signal terminated", "execute command: Killed",
                                        "died due to signal 9", "No space left on device"};
    for (size_t i = 0; i < KB_COUNT(signs); i++)
        if (strstr((const char *)log.data, signs[i])) return KB_STOPPED_ERROR(":\n%s", log.data);
    return kb_job_diagnostics(job, (const char *)log.data);
}

kb_error *kb_job_start(kb_job *job, kb_strings *command)
{
    if (job->children.count - job->children_done > (size_t)kb_os_processor_count())
        KB_TRY(wait_for_one(job));
    const char *log = kb_format(job->arena, "%zu.log", job->children.count), *log_path;
    KB_TRY(kb_job_path(job, log, &log_path));
    kb_add_argument(job, command, NULL);
    kb_child *child = KB_PUSH(job->arena, job->children);
    child->log = log;
    kb_error *err = kb_os_spawn(command->items, job->folder, log_path, &child->id);
    if (err) job->children.count--;
    return err;
}

kb_error *kb_job_start_unit(kb_job *job, kb_strings *command)
{
    KB_TRY(kb_job_start(job, command));
    job->children.items[job->children.count - 1].is_unit = true;
    return NULL;
}

kb_error *kb_job_output(kb_job *job, kb_strings *command, kb_bytes *out_printed)
{
    KB_TRY(kb_job_start(job, command));
    const kb_child *child = &job->children.items[job->children_done++];
    int status = kb_os_wait(child->id);
    if (status < 0) return KB_STOPPED_ERROR(" by signal %d", -status);
    KB_TRY(kb_job_read(job, child->log, out_printed));
    return status ? kb_errorf(KB_ERR_COMPILE, "%s", out_printed->data) : NULL;
}

kb_error *kb_job_wait_for(kb_job *job, size_t count)
{
    while (job->children_done < count) KB_TRY(wait_for_one(job));
    return NULL;
}

kb_error *kb_job_wait(kb_job *job) { return kb_job_wait_for(job, job->children.count); }

kb_error *kb_job_run(kb_job *job, kb_strings *command)
{
    KB_TRY(kb_job_start(job, command));
    return kb_job_wait(job);
}

void kb_job_end(kb_job *job)
{
    kb_nvrtc_end_passes(job);
    while (job->children_done < job->children.count)
        kb_os_stop(job->children.items[job->children_done++].id);
    if (job->folder) kb_os_remove_temporary(job->folder);
}
