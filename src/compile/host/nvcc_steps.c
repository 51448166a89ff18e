#include "compile/host/nvcc_steps.h"

#include "compile/progress.h"

static const char MARK[] = "#$ ";

/* If `line` is NAME=value, adds it as a quoted export. nvcc prints values unquoted. */
static bool add_setting(kb_text *script, const char *line)
{
    size_t size = strcspn(line, "= ");
    if (line[size] != '=') return false;
    kb_text_printf(script, "export %.*s='%s'\n", (int)size, line,
                   kb_replaced(script->arena, line + size + 1, "'", "'\\''"));
    return true;
}

typedef struct steps {
    const char *settings; /* The shell commands that set nvcc's environment. */
    kb_strings commands;
} steps;

static kb_error *read_steps(kb_job *job, size_t child, steps *out)
{
    kb_bytes log;
    KB_TRY(kb_job_read(job, job->children.items[child].log, &log));
    kb_strings logged = kb_split(job->arena, (const char *)log.data, '\n');
    kb_text settings = kb_text_new(job->arena);
    *out = (steps){0};
    KB_EACH (marked, logged) {
        if (!kb_starts_with(*marked, MARK)) continue;
        const char *line = *marked + strlen(MARK);
        if (!add_setting(&settings, line) && !kb_starts_with(line, "rm "))
            KB_APPEND(job->arena, out->commands, line);
    }
    out->settings = settings.data;
    return NULL;
}

static bool is_cicc(const char *line)
{
    return kb_word_in(line, strcspn(line, " "), "cicc \"$CICC_PATH/cicc\"");
}

static kb_error *start_script(kb_job *job, size_t unit, const char *text,
                              const kb_strings *arguments)
{
    const char *name = kb_format(job->arena, "kb_steps_%zu.sh", unit);
    kb_strings command = {0};
    KB_TRY(kb_job_write(job, name, text));
    kb_add_argument(job, &command, "/bin/sh");
    kb_add_argument(job, &command, name);
    KB_EACH (argument, *arguments) kb_add_argument(job, &command, *argument);
    return kb_job_start_unit(job, &command);
}

static const char *script_for(kb_arena *arena, const steps *all, kb_nvcc_part part)
{
    const kb_strings lines = all->commands;
    size_t last_to_ptx = 0;
    for (size_t i = 0; i < lines.count; i++)
        if (is_cicc(lines.items[i])) last_to_ptx = i;
    kb_text script = kb_text_new(arena);
    kb_text_printf(&script, "set -e\n%s", all->settings);
    for (size_t i = 0; i < lines.count; i++) {
        /* nvcc alternates cicc and ptxas per architecture. Defer every ptxas to the second part. */
        bool is_from_ptx = i > last_to_ptx || kb_starts_with(lines.items[i], "ptxas ");
        if (is_from_ptx == (part == KB_NVCC_FROM_PTX))
            kb_text_printf(&script, "%s\n", lines.items[i]);
    }
    return script.data;
}

kb_error *kb_nvcc_run_steps(kb_job *job, size_t first_child, kb_nvcc_part part)
{
    kb_progress_step(job, "compiling with nvcc", job->program->snapshot.unit_count);
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++) {
        steps all;
        KB_TRY(read_steps(job, first_child + unit, &all));
        KB_TRY(start_script(job, unit, script_for(job->arena, &all, part), &(kb_strings){0}));
    }
    return kb_job_wait(job);
}

/* nvcc preprocesses for the host and runs cudafe++, then preprocesses for the device and runs cicc.
 * cicc waits only for the file with the unit's ID, which cudafe++ writes. Here both read one that
 * is written first. It has nvcc's form, because it becomes a part of symbols. */
kb_error *kb_nvcc_start_overlapped(kb_job *job, size_t first_child, size_t unit,
                                   const kb_strings *command)
{
    enum { HOST_TEXT, CUDAFE, DEVICE_TEXT, CICC };
    static const char makes_id[] = "--gen_module_id_file";
    kb_arena *arena = job->arena;
    const char *id = kb_format(arena, "kb_unit_%zu.module_id", unit),
               *file = kb_format(arena, "kb_unit_%zu_cu", unit);
    steps all;
    KB_TRY(read_steps(job, first_child + unit, &all));
    const char *const *lines = all.commands.items;
    if (all.commands.count <= CICC || !strstr(lines[CUDAFE], makes_id) || !is_cicc(lines[CICC]) ||
        !strstr(lines[CICC], id))
        return start_script(job, unit, "exec \"$@\"\n", command);
    uint64_t hash = job->program->identity.low;
    KB_TRY(kb_job_write(job, id,
                        kb_format(arena, "_%08x_%zu_%s_%08x", (unsigned)(hash >> 32), strlen(file),
                                  file, (unsigned)hash)));
    kb_text script = kb_text_new(arena);
    kb_text_printf(&script, "(\n%s(%s && %s) &\n%s && %s\n", all.settings, lines[HOST_TEXT],
                   kb_replaced(arena, lines[CUDAFE], makes_id, ""), lines[DEVICE_TEXT],
                   lines[CICC]);
    kb_text_put(&script, "status=$?\nwait $! && exit $status\n) >/dev/null 2>&1 || exec \"$@\"\n");
    kb_text_printf(&script, "set -e\n%s", all.settings);
    for (size_t i = CICC + 1; i < all.commands.count; i++)
        kb_text_printf(&script, "%s\n", lines[i]);
    return start_script(job, unit, script.data, command);
}
