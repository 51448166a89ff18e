/* A bundle (.kb file) has one source's binaries for several targets. See docs/formats.md. */
#pragma once

#include "base/hash.h"
#include "bundle/binary.h"

#define KB_BUNDLE_MAGIC "KERNBIND"

typedef struct kb_bundle {
    const char *name;    /* The name of its first source file. */
    const char *machine; /* The KB_MACHINE that its host code runs on. */
    kb_hash identity;    /* The hash of its source and options: kb_program.identity. */
    kb_hash code;        /* The hash of the stored binaries. */
    KB_LIST(kb_binary) binaries;
} kb_bundle;

bool kb_is_bundle_file(const char *path); /* Judges by the suffix or the first bytes. */

kb_bytes kb_bundle_write(kb_arena *arena, kb_bundle *bundle);
/* Reads and validates a bundle. `out` points into `bytes`. */
kb_error *kb_bundle_read(kb_arena *arena, kb_bytes bytes, kb_bundle *out);

/* Returns the names of all the targets that the bundle has code for. */
kb_strings kb_bundle_targets(kb_arena *arena, const kb_bundle *bundle);
/* Chooses the best binary for `target`. If none can run, the error says what the bundle lacks. */
kb_error *kb_bundle_choose(kb_arena *arena, const kb_bundle *bundle, const kb_target *target,
                           const kb_binary **out);

/* What kernbind supports: CUDA from 12.0, and GPUs from Pascal on. */
enum { KB_OLDEST_CUDA = 12000, KB_NEWEST_CUDA_MAJOR = 13, KB_OLDEST_CAPABILITY = 60 };

typedef struct kb_dotted {
    char text[24];
} kb_dotted;

kb_dotted kb_version_text(int cuda_version); /* "12.6" for 12060. */
/* Whether a driver can run a cubin, or PTX, compiled by `cuda_version`. True if `driver` is 0. */
bool kb_driver_runs(int driver, int cuda_version, bool is_ptx);

/* Normalises "sm_90", "90", "9.0" or "90a" to "sm_90". Returns false if `spelling` names no GPU. */
bool kb_gpu_target_named(kb_arena *arena, const char *spelling, const char **out);
/* Returns 90 for "sm_90" and "compute_90", and 0 for a CPU. */
int kb_target_capability(const char *name);

static inline bool kb_target_is_ptx(const char *name) { return kb_starts_with(name, "compute_"); }

/* Whether code for this GPU runs on no other: true from Hopper on, so as to use every feature. */
static inline bool kb_capability_stands_alone(int capability) { return capability >= 90; }
