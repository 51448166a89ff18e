/* What is shipped: one source's binaries for several targets. docs/formats.md gives the format. */
#pragma once

#include "base/hash.h"
#include "bundle/binary.h"

#define KB_BUNDLE_MAGIC "KERNBIND"

typedef struct kb_bundle {
    const char *name;    /* Of its first source file. */
    const char *machine; /* What its host libraries run on. */
    kb_hash identity;    /* The program's. */
    kb_hash code;        /* Of the binaries as they are stored. */
    KB_LIST(kb_binary) binaries;
} kb_bundle;

bool kb_is_bundle_file(const char *path); /* By its name or its first bytes. */

kb_bytes kb_bundle_write(kb_arena *arena, kb_bundle *bundle);
/* The bundle points into `bytes`. */
kb_error *kb_bundle_read(kb_arena *arena, kb_bytes bytes, kb_bundle *out);

/* The names of all that it has code for. */
kb_strings kb_bundle_targets(kb_arena *arena, const kb_bundle *bundle);
/* The binary that suits the target best; the error says what the bundle lacks. */
kb_error *kb_bundle_choose(kb_arena *arena, const kb_bundle *bundle, const kb_target *target,
                           const kb_binary **out);

/* What kernbind supports: CUDA from 12.0, and GPUs from Pascal on. */
enum { KB_OLDEST_CUDA = 12000, KB_NEWEST_CUDA_MAJOR = 13, KB_OLDEST_CAPABILITY = 60 };

typedef struct kb_dotted {
    char text[24];
} kb_dotted;

kb_dotted kb_version_text(int cuda_version); /* "12.6" for 12060. */
/* Whether a driver runs a cubin, or PTX, from that version's compiler. A `driver` of 0 runs all. */
bool kb_driver_runs(int driver, int cuda_version, bool is_ptx);

/* Gives "sm_90" for that, "90", "9.0" and "90a"; false for what names no GPU. */
bool kb_gpu_target_named(kb_arena *arena, const char *spelling, const char **out);
/* 90 for "sm_90" and "compute_90"; 0 for a CPU. */
int kb_target_capability(const char *name);

static inline bool kb_target_is_ptx(const char *name) { return kb_starts_with(name, "compute_"); }

/* From Hopper on, code is built for one GPU alone, so that it may use all that GPU has. */
static inline bool kb_capability_stands_alone(int capability) { return capability >= 90; }
