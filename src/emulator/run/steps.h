/* The operations that are not primitives. Each comment gives inputs, outputs, mode and detail. */
#pragma once

#include "emulator/lowering.h"
#include "emulator/run/machine.h"

/* ---- control.c */

extern kb_emu_step *const kb_steps_move[KB_LEVELS];   /* value -> register; mode: it is wide */
extern kb_emu_step *const kb_steps_branch[KB_LEVELS]; /* predicate; mode: the value that branches */
enum { KB_LEAVE_IF_TRUE = 1, KB_LEAVE_EXITS = 2 };
extern kb_emu_step *const kb_steps_leave[KB_LEVELS]; /* predicate; mode: KB_LEAVE_* */
kb_emu_step kb_step_jump;
kb_emu_step kb_step_loop; /* Goes back to a loop's header. mode: the loop changes nothing */
kb_emu_step kb_step_turn; /* See lower/turns.c. mode: even if the launch is not checked */
kb_emu_step kb_step_lack; /* detail: what the emulator cannot run */
kb_emu_step kb_step_check_divisor; /* divisor; mode: it is wide */
kb_emu_step kb_step_trap;
kb_emu_step kb_step_sleep;

/* ---- frames.c */

typedef struct kb_argument {
    uint32_t offset, size;  /* In the caller's frame. */
    uint32_t callee_offset; /* Among the callee's parameters, or its results. */
} kb_argument;

typedef KB_LIST(kb_argument) kb_arguments_in_frame;

typedef struct kb_call_site {
    kb_routine *callee; /* NULL if the input has its address. */
    kb_arguments_in_frame results, arguments;
} kb_call_site;

bool kb_call_fits(const kb_call_site *site, const kb_ptx_routine *callee);
kb_emu_step kb_step_call;          /* [address]; detail: kb_call_site */
kb_emu_step kb_step_frame_address; /* -> the local address at which the frame starts */

/* ---- system.c: the functions that the driver would provide. */

int kb_system_function(const char *name); /* Returns its number, or -1. */
kb_emu_step kb_step_system_call;          /* mode: that number; detail: kb_call_site */

/* ---- specials.c */

typedef struct kb_special_register {
    kb_emu_step *step; /* NULL if there is no such register. */
    uint32_t mode;
    bool is_wide, is_invariant; /* It is invariant if it is the same in every block. */
} kb_special_register;

kb_special_register kb_special_named(const char *name); /* Such as "%tid.x". */
kb_emu_step kb_step_active_lanes;                       /* -> mask */
kb_emu_step kb_step_params_address;                     /* -> address */
kb_emu_step kb_step_param; /* -> value; mode: 16 times its offset, plus its size */

/* ---- memory.c, local.c and lane_memory.c */

enum { KB_READS = 1, KB_WRITES = 2, KB_ATOMIC = 4, KB_STRONG = 8 };

typedef struct kb_memory_form {
    uint64_t window; /* For a shared or local address; else 0. */
    int64_t offset;
    kb_ptx_origins origins;
    kb_combine *combine; /* For an atomic. */
    uint16_t hint;
    uint8_t size, count, kind;
    bool is_wide, is_in_frame; /* The address's width; it is just `offset`, in the frame. */
    bool polls;                /* A thread may be waiting for what it reads to change. */
} kb_memory_form;

/* The detail of each is a kb_memory_form. */
extern kb_emu_step *const kb_steps_load[KB_LEVELS];  /* address -> values */
extern kb_emu_step *const kb_steps_store[KB_LEVELS]; /* address, values */
kb_emu_step kb_step_atomic; /* address, b, c -> old value; mode: a bit each if b and c are wide */
kb_emu_step kb_step_copy; /* generic to, from, size, bytes to read before zeros; mode: alignment */

kb_emu_step kb_step_fence;       /* mode: it is for the block alone */
kb_emu_step kb_step_is_constant; /* generic address -> predicate; mode: test for a parameter */

/* ---- barriers.c */

enum { KB_BARRIER_WAITS = 1, KB_BARRIER_VOTES = 2 };
/* barrier, threads or 0, predicate; mode: KB_BARRIER_*. After a vote, kb_step_collect gives the
 * number of true predicates, plus 2^16 times the number of false ones. */
kb_emu_step kb_step_barrier;
kb_emu_step kb_step_cluster_arrive, kb_step_cluster_wait;
kb_emu_step kb_step_body_end; /* Tells the checker that the lanes did not return early. */

/* ---- warps.c */

typedef enum kb_meeting {
    KB_MEET_SYNC,
    KB_MEET_SHUFFLE,
    KB_MEET_MATCH_ANY,
    KB_MEET_MATCH_ALL,
    KB_MEET_ADD,
    KB_MEET_AND,
    KB_MEET_OR,
    KB_MEET_XOR,
    KB_MEET_MIN,
    KB_MEET_MAX,
    KB_MEET_SIGNED_MIN,
    KB_MEET_SIGNED_MAX,
    KB_MEET_WIDE = 16 /* A flag: the value is wide. */
} kb_meeting;

typedef struct kb_warp_form {
    kb_warp_function *function;
    const void *form;
} kb_warp_form;

kb_emu_step kb_step_meet;          /* mask, value, source lane; mode: kb_meeting */
kb_emu_step kb_step_collect;       /* -> the result of the last meeting or vote */
kb_emu_step kb_step_warp_function; /* inputs -> outputs; detail: kb_warp_form */

/* ---- textures.c */

/* handle, layer, three coordinates, values to store -> values; mode: the bytes in a value; detail:
 * a kb_guest_fetch with all else filled in */
kb_emu_step kb_step_fetch;
