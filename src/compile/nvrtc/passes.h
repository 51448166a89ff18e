/* Runs NVRTC. A session holds the headers and options that its passes share, and a pass is one
 * compilation. Passes may run on other threads, side by side. */
#pragma once

#include <stdatomic.h>

#include "compile/toolchain.h"

typedef struct kb_nvrtc_pass {
    const kb_nvrtc *api;
    const char *text;
    kb_strings options;
    kb_strings names, headers; /* In-memory headers. */
    kb_strings instances;      /* The names of the template instances to compile. */
    kb_nvrtc_program *program;
    int status;
    atomic_bool is_cancelled;
    bool is_running;
    kb_os_thread thread;
    struct kb_nvrtc_pass *next; /* In kb_job.passes. */
} kb_nvrtc_pass;

typedef struct kb_nvrtc_session {
    kb_job *job;
    const kb_tool *tool;
    const char *arch; /* As in "90a". */
    kb_strings names, headers, options;
} kb_nvrtc_session;

/* NVRTC before 12.8 mishandles functions that come from macros, and anonymous structs. */
enum { KB_FIRST_RELIABLE_NVRTC = 12080 };

/* Headers that NVRTC lacks or reads slowly. They are left empty: kb_nvrtc.h has their contents. */
#define KB_NVRTC_BUILT_IN                                                                     \
    "cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h device_functions.h " \
    "stddef.h cstddef stdio.h cstdio stdlib.h cstdlib string.h cstring math.h cmath float.h " \
    "cfloat "                                                                                 \
    "limits.h climits windows.h"

/* Starts a session with the job's NVRTC, which must exist, for a text that has these `includes`. */
kb_error *kb_nvrtc_begin(kb_job *job, const kb_strings *includes, kb_nvrtc_session *out);
void kb_nvrtc_add_header(kb_nvrtc_session *session, const char *name, const char *text);
/* Adds the user's options, except any that matches `skipped`. */
void kb_nvrtc_add_options(kb_nvrtc_session *session, const char *skipped);

typedef enum kb_nvrtc_goal {
    KB_NVRTC_CODE, /* PTX, and for a GPU its cubin. */
    KB_NVRTC_TYPES /* PTX with DWARF. */
} kb_nvrtc_goal;

/* Makes a pass, which lasts until the job ends. */
kb_nvrtc_pass *kb_nvrtc_pass_new(const kb_nvrtc_session *session, kb_nvrtc_goal goal,
                                 const char *text);
void kb_nvrtc_run(kb_nvrtc_pass *pass);
void kb_nvrtc_start(kb_nvrtc_pass *pass); /* Like kb_nvrtc_run, on another thread. */
void kb_nvrtc_wait(kb_nvrtc_pass *pass);
void kb_nvrtc_end_passes(kb_job *job); /* Cancels any that still run, and frees them all. */

const char *kb_nvrtc_log(kb_job *job, const kb_nvrtc_pass *pass);
const char *kb_nvrtc_ptx(kb_job *job, const kb_nvrtc_pass *pass);
kb_bytes kb_nvrtc_cubin(kb_job *job, const kb_nvrtc_pass *pass);

/* Lists the kernels and variables that a pass's code defines. It may list other symbols too. */
kb_error *kb_nvrtc_defined(kb_job *job, kb_bytes cubin, const char *ptx, kb_strings *out);

/* Turns PTX into a cubin, unless the job is for the emulator. */
kb_error *kb_nvrtc_assemble(const kb_nvrtc_session *session, const char *ptx, kb_bytes *out);
