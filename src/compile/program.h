/* What to build, for any target: the user's files and options, checked and made absolute. */
#pragma once

#include "bundle/codec.h"
#include "prebuilt/prebuilt.h"
#include "source/snapshot.h"

typedef struct kb_macro_includes { /* See uncopied.h. */
    kb_strings headers;
    kb_arena *arena; /* For those of the first build; NULL after it. */
} kb_macro_includes;

typedef struct kb_program {
    kb_snapshot snapshot;
    kb_strings defines;      /* As directives. */
    kb_strings include_dirs; /* The user's. */
    kb_strings system_dirs;  /* Searched last, and outside the snapshot. */
    kb_strings libraries, library_dirs;
    kb_strings options;        /* nvcc's, less those that went into the lists above. */
    kb_load_options callbacks; /* Only `locate`, `warn` and `context` are set. */
    const kb_prebuilt
        *prebuilt; /* If not NULL, the files are its headers, and there may be none. */
    kb_macro_includes *macro_includes;
    kb_hash hash;
    kb_hash identity; /* Of its texts alone: the same on every machine and in every release. */
    /* With -include, the identity that kernbind 0.1 gave it, from the header's path; else zero. */
    kb_hash former_identity;
} kb_program;

static inline kb_load_options kb_program_callbacks(const kb_load_options *options)
{
    return (kb_load_options){
        .locate = options->locate, .warn = options->warn, .context = options->context};
}

/* The files at `paths`, or `text` if `paths` is NULL. Everything is copied into the arena. */
kb_error *kb_program_init(kb_arena *arena, const char *const *paths, size_t path_count,
                          kb_bytes text, const kb_load_options *options, kb_program *out);

/* A copy that names its files from the folder that holds them all, and so tells nothing of this
 * machine's. */
kb_program kb_program_relocated(kb_arena *arena, const kb_program *program);

/* Writes or reads all but the callbacks. A program that is read points into the codec's bytes. */
void kb_program_code(kb_codec *codec, kb_program *program, size_t least_units);

#define KB_ARCHITECTURE_OPTIONS "-arch* -gencode* --gpu-arch* --generate-code*"

/* The first option that is one of `words`; NULL if there is none. */
const char *kb_program_option(const kb_program *program, const char *words);
/* The paths that the caller's `locate` answers with. */
kb_strings kb_program_locate(kb_arena *arena, const kb_program *program, const char *what,
                             const char *name);
void kb_program_warn(const kb_program *program, const char *message);
