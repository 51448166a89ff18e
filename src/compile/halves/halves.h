/* Builds a source with host code, without nvcc. source/halves.h cuts each unit in two.
 * The C++ compiler takes one half and NVRTC the other, and the link joins them as nvcc's would. */
#pragma once

#include "compile/host/cuda_link.h"
#include "compile/nvrtc/passes.h"
#include "compile/part_cache.h"
#include "reflect/ptx.h"
#include "source/halves.h"

/* A kernel's stub, or the host's copy of a device variable. */
typedef struct kb_twin {
    const kb_elf_symbol *symbol; /* In its piece's object. */
    uint32_t kind;               /* KB_TWIN_KERNEL and so on. */
    const char *name;            /* Its symbol in the device code. */
} kb_twin;

/* One file that is compiled: a unit, or the kernel behind a Tensor's arithmetic. */
typedef struct kb_piece {
    const char *source, *stem; /* Its other files are named `stem` and a suffix. */
    bool is_own;               /* It is kernbind's, and so gets none of the user's options. */
    bool is_cuda, has_device_half;
    kb_decls decls;

    bool has_instances;
    kb_cache_entry object_entry;
    kb_elf object;
    KB_LIST(kb_twin) twins;

    kb_device_source device;
    kb_device_half half;
    kb_nvrtc_session session;
    kb_nvrtc_pass *code_pass, *types_pass;
    kb_cache_entry device_entry;
    kb_strings device_dependencies;
    kb_bytes cubin;
    const char *ptx, *types_ptx, *log; /* NULL until it is compiled. `types_ptx` may be "". */
} kb_piece;

typedef struct kb_halves {
    kb_job *job;
    kb_host_build build;
    const kb_tool *nvrtc;
    kb_piece *pieces;
    size_t count;
    bool defers; /* See KB_COMPILE_AT_USE. */
} kb_halves;

/* Returns an error that names the obstacle and its line, or NULL if there is no obstacle. */
kb_error *kb_obstacle_error(const kb_job *job, kb_obstacle obstacle);

/* ---- host.c */

/* Makes a preprocessor read a text for the host as nvcc would, outside any piece. */
void kb_add_host_half_macros(kb_job *job, kb_strings *command);

/* These four are in the order of use. */
kb_error *kb_piece_start_preprocessing(kb_halves *halves, const kb_piece *piece);
kb_error *kb_piece_start_host(kb_halves *halves, kb_piece *piece);
kb_error *kb_piece_read_device_text(kb_halves *halves, kb_piece *piece);
kb_error *kb_piece_finish_host(kb_halves *halves, kb_piece *piece); /* Also lists its twins. */

/* ---- device.c */

/* Starts NVRTC on the piece, with an instance for each of its twins that is a template's. */
kb_error *kb_piece_start_device(kb_job *job, kb_piece *piece, bool only_instances);
/* Waits for NVRTC, and fills in the piece's code and its twins' names. */
kb_error *kb_piece_finish_device(kb_job *job, kb_piece *piece);
/* Returns the piece's code as the driver takes it: a cubin, or zero-terminated PTX. */
kb_bytes kb_piece_code(const kb_job *job, const kb_piece *piece);

/* ---- twins.c */

void kb_piece_list_twins(kb_job *job, kb_piece *piece);
/* Adds the device code to what is linked. After the link, kb_halves_place_twins completes it. */
kb_error *kb_halves_embed(kb_halves *halves);
kb_error *kb_halves_place_twins(kb_halves *halves);

/* ---- layouts.c */

/* Fails unless the kernels' parameters and the variables are laid out alike in the two halves. */
kb_error *kb_piece_compare_layouts(kb_job *job, const kb_piece *piece);
