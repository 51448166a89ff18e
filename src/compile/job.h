/* The state of a job, which is one build in progress, and the helpers that all compilers use. */
#pragma once

#include "base/os.h"
#include "compile/build.h"
#include "compile/outline.h"
#include "compile/toolkits.h"

#define KB_SYSTEM_FOLDER_PREFIX "kb_system_"

/* A command that the job has started, and the file in the job's folder that gets its output. */
typedef struct kb_child {
    long id;
    const char *log;
    bool is_unit; /* It compiles one of the user's files, and so counts as progress. */
} kb_child;

typedef struct kb_stand_ins { /* For a framework's headers: see host/stand_ins.h. */
    bool are_used, include_all_standard;
    const char *failure; /* Why they did not compile the source, so the real headers are used. */
} kb_stand_ins;

typedef struct kb_job {
    kb_arena *arena;
    const kb_program *program;
    const kb_target *target;
    kb_probe probe;
    const kb_binary *first_build; /* NULL unless this is a late build. */
    kb_outline outline;
    kb_installations installed[KB_TOOL_KINDS]; /* Filled in on first use. */
    struct kb_tool *tools[KB_TOOL_KINDS];      /* The compilers chosen so far: see toolchain.h. */

    kb_binary binary;
    kb_strings dependencies; /* Paths outside the snapshot, for the cache entry's manifest. */
    kb_strings macro_includes, named_folders; /* See macro_includes.h. */
    kb_strings nvrtc_folders;                 /* See kb_nvrtc_header_folders. */
    const char *why_nvcc;   /* The error of the last attempt without nvcc, or NULL. */
    bool is_rejected;       /* `why_nvcc` is a compiler's own message, and not kernbind's. */
    bool nvcc_was_stopped;  /* An nvcc was killed while being queried, so it may be usable. */
    bool links_device_code; /* Run nvcc's device linker: for several files, or device launches. */
    bool has_torch_macros;  /* Define KB_TORCH_MACROS. */
    bool needs_sm_90;       /* For the emulator, which otherwise gets PTX for sm_80. */
    bool needs_cuda_12;     /* For the emulator: see emulated/cuda_12.c. */
    bool has_registrars;    /* The library registers functions, which may all be lambdas. */
    kb_stand_ins stand_ins;
    kb_map host_constants;    /* See kb_is_host_constant. */
    bool separates_variables; /* Make device variables static: two files define the same one. */

    const char *folder; /* A temporary folder for the compilers' files; created on first use. */
    KB_LIST(kb_child) children;
    size_t children_done;
    struct kb_nvrtc_pass *passes; /* See nvrtc/passes.h. */
    struct kb_progress *progress; /* See progress.h. */
} kb_job;

/* PyTorch's build hides the operators of __half with these. Other sources need those operators, so
 * the macros are defined only after a compilation that failed for lack of them. */
#define KB_TORCH_MACROS                                           \
    "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF2_OPERATORS__ " \
    "-D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__"

/* With checks on, "variable is used before its value is set" is an error. And __forceinline__
 * inlines nothing: under -G, code inlined from a header does not say which line called it. */
#define KB_CHECKED_OPTIONS "--diag-error=549 -Dalways_inline=unused"

/* Each of these fills in the job's binary and dependencies. */
typedef kb_error *kb_compiler(kb_job *job);
kb_compiler kb_build_with_nvrtc, kb_build_in_halves, kb_build_with_nvcc, kb_build_for_prebuilt;
kb_compiler kb_build_plain;      /* For the CPU, if every unit is plain C++. */
kb_compiler kb_build_one_kernel; /* For a probe with `is_stub`. */

/* Whether this machine has all that a build in halves needs. */
bool kb_halves_are_possible(kb_job *job);

/* A file of src/guest. cmake/embed.cmake embeds them all when kernbind itself is built. */
typedef struct kb_guest_file {
    const char *path;
    const unsigned char *text; /* Zero-terminated. */
} kb_guest_file;

extern const kb_guest_file kb_guest_files[]; /* Ends with a NULL path. */
extern const char kb_build_id[];             /* A hash of all kernbind's sources, for cache keys. */

kb_strings kb_find_cxx(kb_arena *arena); /* The C++ compiler's command; empty if there is none. */

/* Sets the binary's target to what the chosen compiler offers, unless the job `needs_sm_90`. */
void kb_job_set_target(kb_job *job, const char *offered);
/* Whether the device code is compiled with -G, because the user or the checker asks for it. */
bool kb_job_keeps_every_access(const kb_job *job);
/* Returns a GPU target's number as compilers take it: "90a" for sm_90, "90" for compute_90. */
const char *kb_job_architecture(const kb_job *job, const char *target);
/* Whether to pass -lineinfo. Bundles for GPUs have no line information, and -G implies it. */
bool kb_job_wants_lines(const kb_job *job, int compiler_version);
/* Returns a unit's text: `prelude`, the defines, an #include of the user's file, and any probe. */
const char *kb_job_unit_text(kb_job *job, size_t unit, const char *prelude);
/* Returns a "does not compile" error that quotes the compiler's `log`, minus irrelevant lines. */
kb_error *kb_job_diagnostics(kb_job *job, const char *log);
/* Returns the first line of a compiler's message that reports an error; or "". */
const char *kb_first_error(kb_arena *arena, const char *message);

/* In these four functions, `name` is relative to the job's folder, where commands also run. */
kb_error *kb_job_path(kb_job *job, const char *name, const char **out_path);
/* Returns the real path of `name` if it is under a symlink to an include folder; else NULL. */
const char *kb_job_linked_path(kb_job *job, const char *name);
kb_error *kb_job_write(kb_job *job, const char *name, const char *text);
kb_error *kb_job_read(kb_job *job, const char *name, kb_bytes *out);

void kb_add_argument(kb_job *job, kb_strings *command, const char *argument);
void kb_add_words(kb_job *job, kb_strings *command, const char *words); /* Split at spaces. */
kb_error *kb_job_start(kb_job *job, kb_strings *command);
kb_error *kb_job_start_unit(kb_job *job, kb_strings *command); /* The same, with `is_unit`. */
/* Runs a short command and returns its output. No other command of the job may be running. */
kb_error *kb_job_output(kb_job *job, kb_strings *command, kb_bytes *out_printed);
/* Waits for every command started, and reports the first that failed. */
kb_error *kb_job_wait(kb_job *job);
kb_error *kb_job_wait_for(kb_job *job, size_t count);   /* Only for the first `count` commands. */
kb_error *kb_job_run(kb_job *job, kb_strings *command); /* kb_job_start, then kb_job_wait. */
void kb_job_end(kb_job *job); /* Stops any running commands, and removes the job's folder. */
