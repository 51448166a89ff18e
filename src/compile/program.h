/* A program is the input of a build for any target: the user's files and validated options. */
#pragma once

#include "bundle/codec.h"
#include "prebuilt/prebuilt.h"
#include "source/snapshot.h"

typedef struct kb_macro_includes { /* See macro_includes.h. */
    kb_strings headers;
    kb_arena *arena; /* The arena to copy the first build's `headers` into; then NULL. */
} kb_macro_includes;

typedef struct kb_program {
    kb_snapshot snapshot;
    kb_strings defines;      /* As #define lines; also an #include line for each -include. */
    kb_strings include_dirs; /* The user's folders of headers. */
    kb_strings system_dirs;  /* Searched last; their headers are not in the snapshot. */
    kb_strings libraries, library_dirs;
    kb_strings options;        /* nvcc's options, except those parsed into the lists above. */
    kb_load_options callbacks; /* Only `locate`, `warn` and `context` are set. */
    /* NULL for a source. For a prebuilt library, the snapshot holds only its headers, if any. */
    const kb_prebuilt *prebuilt;
    kb_macro_includes *macro_includes;
    kb_hash hash;
    /* A hash of the texts, defines and options: the same on every machine and in every release. */
    kb_hash identity;
    /* Zero, or with -include, the `identity` from kernbind 0.1, which hashed the header's path. */
    kb_hash former_identity;
} kb_program;

static inline kb_load_options kb_program_callbacks(const kb_load_options *options)
{
    return (kb_load_options){
        .locate = options->locate, .warn = options->warn, .context = options->context};
}

/* Reads the files at `paths`, or `text` if `paths` is NULL. Copies everything into `arena`. */
kb_error *kb_program_init(kb_arena *arena, const char *const *paths, size_t path_count,
                          kb_bytes text, const kb_load_options *options, kb_program *out);

/* Returns a copy whose file paths are relative to their common folder, so that a bundle reveals
 * nothing about the machine that built it. */
kb_program kb_program_relocated(kb_arena *arena, const kb_program *program);

/* Serialises or deserialises all but the callbacks. What is read points into the codec's bytes. */
void kb_program_code(kb_codec *codec, kb_program *program, size_t least_units);

#define KB_ARCHITECTURE_OPTIONS "-arch* -gencode* --gpu-arch* --generate-code*"

/* Returns the first option that matches one of the space-separated `words`, or NULL. */
const char *kb_program_option(const kb_program *program, const char *words);
bool kb_program_defines(const kb_program *program, const char *macro); /* In its `defines`. */
/* Whether it comes from kernbind.cpp_extension, which calls only what the source registers. */
static inline bool kb_program_is_drop_in(const kb_program *program)
{
    return kb_program_defines(program, "KB_DROP_IN");
}

/* Returns the paths that the `locate` callback gives for a "program", "library" or "header". */
kb_strings kb_program_locate(kb_arena *arena, const kb_program *program, const char *what,
                             const char *name);
