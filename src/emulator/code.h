/* Loaded PTX, and the operations that each routine is lowered to at its first use. */
#pragma once

#include "base/locked.h"
#include "emulator/emulator.h"
#include "emulator/primitive.h"
#include "ptx/origins.h"

/* Shared and local addresses have 32 bits. Adding a window makes one a generic address. */
#define KB_SHARED_WINDOW 0xf00100000000ULL
#define KB_LOCAL_WINDOW 0xf00200000000ULL

/* Variables get addresses far apart, so that an overrun of one does not land in the next. The top
 * bits of a shared address are 0 for the block's own memory, or a rank in its cluster plus 1. */
enum {
    KB_DYNAMIC_SHARED_START = 1 << 10,
    KB_STATIC_SHARED_START = 1 << 20,
    KB_RANK_SHIFT = 27,
    KB_VARIABLE_GAP = 1 << 12,
    KB_MOST_LOCAL = 512 << 10
};

typedef struct kb_site { /* A position in one of the user's files. */
    const char *file;
    uint32_t line, column;
    bool is_call; /* The instruction itself is in a header of NVIDIA's. */
} kb_site;

typedef struct kb_crew kb_crew;
typedef struct kb_emu_op kb_emu_op;

/* Runs an operation for the crew's current lanes, and returns the next one. It returns NULL if it
 * has parked those lanes, or they have left. */
typedef const kb_emu_op *kb_emu_step(kb_crew *c, const kb_emu_op *op);

struct kb_emu_op {
    kb_compute *compute; /* A primitive reads `in` and writes `out`. It has no step. */
    kb_inputs in;
    kb_slot out;
    kb_emu_step *step;
    const kb_slot *slots; /* A step's inputs, and then its outputs. */
    uint16_t in_count, out_count;
    const kb_emu_op *target;
    const void *detail;
    const kb_site *site; /* NULL if the instruction is from no file of the user's. */
};

typedef struct kb_local_object { /* Its address and offset count from its frame's. */
    uint32_t address, offset, size;
} kb_local_object;

typedef struct kb_emu_kernel kb_routine; /* A kernel or a device function. */

typedef struct kb_routine_code {
    const kb_emu_op *ops;
    /* A kernel's steps that give the same in every block. A crew runs them just once. */
    KB_LIST(kb_emu_op) preamble;
    size_t file_size;            /* The bytes of registers in a frame. */
    KB_LIST(kb_slot) unassigned; /* Registers that may be read before they are written. */
    /* A frame's local memory has the routine's results, its parameters, and then all else. */
    uint32_t local_size, local_span, params_offset;
    KB_LIST(kb_local_object) objects;
    KB_LIST(const kb_emu_area *) shared; /* The static shared variables that it names. */
    KB_LIST(kb_routine *) callees;
    kb_ptx_origins origins; /* Of all its accesses. */
    bool calls_by_pointer, may_poll;
} kb_routine_code;

typedef struct kb_emu_unit {
    kb_emu_image *image;
    kb_ptx_unit ptx;
    kb_routine **routines;   /* By number, once linked. One that is not defined has no body. */
    kb_emu_area **variables; /* Likewise; NULL if it is not defined. */
} kb_emu_unit;

typedef struct kb_shared_place {
    const kb_emu_area *variable;
    size_t offset; /* In a block's shared memory. */
} kb_shared_place;

typedef struct kb_kernel_plan {
    kb_emu_facts facts;
    KB_LIST(kb_shared_place) shared;
    size_t shared_size, params_size;
    size_t reserved_end; /* In a block's shared memory; 0 unless it uses kb_reserved_shared. */
    bool may_poll;
} kb_kernel_plan;

struct kb_emu_kernel { /* Its address in device code is the address of this struct. */
    kb_emu_unit *unit;
    const kb_ptx_routine *ptx;
    _Atomic(const kb_routine_code *) code;
    _Atomic(const kb_kernel_plan *) plan;
};

struct kb_emu_image {
    kb_lock lock; /* Guards the arena, and the last three members. */
    kb_arena arena;
    KB_LIST(kb_emu_unit) units;
    kb_routine *routines;
    size_t routine_count;
    KB_LIST(struct kb_image_variable) variables;
    uint32_t shared_end, access_count;
};

/* ---- image.c */

/* A GPU keeps this in every block, zeroed. Cooperative groups use it for large tiles. */
extern const kb_emu_area kb_reserved_shared;

/* Gives a variable its memory, or for a shared one its address. The image must be locked. */
kb_error *kb_place_variable(kb_emu_unit *unit, const kb_ptx_variable *variable, kb_emu_area **out);
kb_error *kb_initialize_variable(kb_emu_unit *unit, const kb_ptx_variable *variable,
                                 const kb_emu_area *area);
/* Like kb_emu_host.allocations_around, for the variables of every image. */
void kb_variables_around(uintptr_t address, kb_emu_area out[2]);
kb_routine *kb_routine_at(uint64_t address); /* NULL if no image has one there. */

/* ---- plan.c. Both take the image's lock if there is work to do. */

kb_error *kb_code_of(kb_routine *routine, const kb_routine_code **out);
kb_error *kb_plan_of(kb_routine *kernel, const kb_kernel_plan **out);

/* ---- lower/routine.c. The image must be locked. */

kb_error *kb_lower_routine(kb_routine *routine, const kb_routine_code **out);
