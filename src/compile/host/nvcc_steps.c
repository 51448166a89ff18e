#include "compile/host/nvcc_steps.h"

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

static const char *script_for(kb_arena *arena, const char *log, kb_nvcc_part part)
{
    kb_strings logged = kb_split(arena, log, '\n'), lines = {0};
    size_t last_to_ptx = 0;
    KB_EACH (marked, logged) {
        if (!kb_starts_with(*marked, MARK)) continue;
        const char *line = *marked + strlen(MARK);
        if (kb_word_in(line, strcspn(line, " "), "cicc \"$CICC_PATH/cicc\""))
            last_to_ptx = lines.count;
        if (!kb_starts_with(line, "rm ")) KB_APPEND(arena, lines, line);
    }
    kb_text script = kb_text_new(arena);
    kb_text_put(&script, "set -e\n");
    for (size_t i = 0; i < lines.count; i++) {
        /* nvcc alternates cicc and ptxas per architecture. Defer every ptxas to the second part. */
        bool is_from_ptx = i > last_to_ptx || kb_starts_with(lines.items[i], "ptxas ");
        if (!add_setting(&script, lines.items[i]) && is_from_ptx == (part == KB_NVCC_FROM_PTX))
            kb_text_printf(&script, "%s\n", lines.items[i]);
    }
    return script.data;
}

kb_error *kb_nvcc_run_steps(kb_job *job, size_t first_child, kb_nvcc_part part)
{
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++) {
        const char *name = kb_format(job->arena, "kb_steps_%zu.sh", unit);
        kb_bytes log;
        kb_strings command = {0};
        KB_TRY(kb_job_read(job, job->children.items[first_child + unit].log, &log));
        KB_TRY(kb_job_write(job, name, script_for(job->arena, (const char *)log.data, part)));
        kb_add_argument(job, &command, "/bin/sh");
        kb_add_argument(job, &command, name);
        KB_TRY(kb_job_start(job, &command));
    }
    return kb_job_wait(job);
}
