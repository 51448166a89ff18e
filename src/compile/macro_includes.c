#include "compile/macro_includes.h"

#include "source/decode.h"

static bool spells_out(const kb_program *program, const char *path)
{
    KB_EACH (define, program->defines)
        if (strstr(*define, path)) return true;
    KB_EACH (file, program->snapshot.files)
        if (strstr(file->text, path)) return true;
    return false;
}

void kb_macro_includes_note(kb_job *job, const char *seen, const char *real)
{
    /* A header included by its absolute path is the user's, and so are the others in its folder. */
    bool is_users = kb_starts_with(seen, KB_USER_FOLDER_PREFIX);
    KB_EACH (folder, job->named_folders) is_users |= kb_starts_with(seen, *folder);
    if (!is_users && *seen == '/' && job->program->snapshot.is_partial &&
        spells_out(job->program, seen)) {
        is_users = true;
        kb_add_argument(job, &job->named_folders,
                        kb_format(job->arena, "%s/", kb_folder_of(job->arena, seen)));
    }
    kb_bytes text;
    if (is_users && kb_succeeded(kb_os_read(job->arena, real, KB_SOURCE_LIMIT, &text)))
        kb_add_argument(job, &job->macro_includes,
                        kb_format(job->arena, "%s/%016llx", kb_file_name(real),
                                  (unsigned long long)kb_hash_bytes(text.data, text.size).low));
}

/* Whether any of `headers` starts with the first `size` bytes of `header`. */
static bool has(const kb_strings *headers, const char *header, size_t size)
{
    KB_EACH (each, *headers)
        if (!strncmp(*each, header, size)) return true;
    return false;
}

static kb_error *changed(const kb_program *program, const char *header)
{
    return kb_errorf(
        KB_ERR_FILE,
        "the header %.*s is not as it was when %s was loaded, and kernbind has no copy of a "
        "header that is included through a macro; restore it, or load the source again",
        (int)strcspn(header, "/"), header, program->snapshot.files.items[0].path);
}

kb_error *kb_macro_includes_validate(const kb_program *program, const kb_strings *headers)
{
    kb_macro_includes *known = program->macro_includes;
    KB_EACH (header, *headers)
        if (has(&known->headers, *header, strcspn(*header, "/") + 1) &&
            !has(&known->headers, *header, strlen(*header) + 1))
            return changed(program, *header);
    if (!known->arena) return NULL;
    /* An unpickled program must match its stored headers, except version 1's absolute paths. */
    KB_EACH (header, known->headers)
        if (**header != '/' && !has(headers, *header, strlen(*header) + 1))
            return changed(program, *header);
    known->headers = (kb_strings){0};
    KB_EACH (header, *headers)
        KB_APPEND(known->arena, known->headers, kb_copy_string(known->arena, *header));
    known->arena = NULL;
    return NULL;
}
