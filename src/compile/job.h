/* One build in progress, and what the three compilers share. */
#pragma once

#include "base/os.h"
#include "compile/build.h"
#include "compile/outline.h"
#include "compile/toolkits.h"

#define KB_SYSTEM_FOLDER_PREFIX "kb_system_"

typedef struct kb_child {
    long id;
    const char *log;
} kb_child;

typedef struct kb_job {
    kb_arena *arena;
    const kb_program *program;
    const kb_target *target;
    kb_probe probe;
    const kb_binary *first_build; /* For a late build, the source as it is; else NULL. */
    kb_outline outline;
    kb_installations installed[KB_TOOL_KINDS]; /* Listed at first need. */
    struct kb_tool *tools[KB_TOOL_KINDS];      /* Those chosen so far: see toolchain.h. */

    kb_binary binary;
    kb_strings dependencies;                  /* Outside the snapshot: see kb_cache_write. */
    kb_strings macro_includes, named_folders; /* See uncopied.h. */
    const char *nvrtc_log;  /* Why NVRTC did not serve, in case there is no nvcc either. */
    bool links_device_code; /* For nvcc, as several files and kernels that launch kernels need. */
    bool has_torch_macros;  /* For nvcc: those that hide the operators of CUDA's half types. */
    bool parts_variables;   /* Files define device variables of one name, and each gets its own. */

    const char *folder; /* For the compilers' files; made at first need. */
    KB_LIST(kb_child) children;
    size_t children_done;
} kb_job;

typedef struct kb_compiler {
    bool for_gpu;
    kb_error *(*build)(kb_job *job); /* Fills the binary and the dependencies. */
} kb_compiler;

extern const kb_compiler kb_compiler_nvrtc, kb_compiler_nvcc, kb_compiler_cxx, kb_compiler_prebuilt;

/* src/guest, embedded when kernbind is built; and a hash of all kernbind's sources. */
typedef struct kb_guest_file {
    const char *path;
    const unsigned char *text; /* Zero-terminated. */
} kb_guest_file;

extern const kb_guest_file kb_guest_files[]; /* Ends with a NULL path. */
extern const char kb_build_id[];

kb_strings kb_find_cxx(kb_arena *arena); /* The C++ compiler's command; empty if there is none. */

/* What a compiler calls a GPU target: "90a" for sm_90, and "90" for compute_90. */
const char *kb_job_architecture(const kb_job *job, const char *target);
/* Whether to ask for line information, which the user's own -G brings too. A bundle goes without.
 */
bool kb_job_wants_lines(const kb_job *job, int compiler_version);
/* A translation unit: `prelude`, the defines, the user's file, and the probe if it goes here. */
const char *kb_job_unit_text(kb_job *job, size_t unit, const char *prelude);
/* Wraps a compiler's whole output as an error. */
kb_error *kb_job_diagnostics(kb_job *job, const char *log);

/* Names are relative to the job's folder, where commands also run. */
kb_error *kb_job_path(kb_job *job, const char *name, const char **out_path);
/* Where a name leads that starts with a link to a folder of headers; else NULL. */
const char *kb_job_linked_path(kb_job *job, const char *name);
kb_error *kb_job_write(kb_job *job, const char *name, const char *text);
kb_error *kb_job_read(kb_job *job, const char *name, kb_bytes *out);

void kb_add_argument(kb_job *job, kb_strings *command, const char *argument);
void kb_add_words(kb_job *job, kb_strings *command, const char *words); /* Split at spaces. */
kb_error *kb_job_start(kb_job *job, kb_strings *command);
/* Runs a short command to its end. No other may be running. */
kb_error *kb_job_output(kb_job *job, kb_strings *command, kb_bytes *out_printed);
/* Waits for every command started, and reports the first that failed. */
kb_error *kb_job_wait(kb_job *job);
void kb_job_end(kb_job *job); /* Stops those that still run. */
