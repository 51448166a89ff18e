/* A routine while it is being lowered: a list of drafts, which are operations on kb_regs.
 *
 * An operation writes a temporary, which lives only inside its basic block. No other lanes run
 * meanwhile, so it can write lanes that are switched off. Only a move writes a register that lives
 * on, and so only a move needs a mask. */
#pragma once

#include "emulator/code.h"
#include "emulator/lowering.h"

enum {
    KB_DRAFT_LABEL = 1 << 0,     /* Not an operation: it defines `label`. */
    KB_DRAFT_ENDS = 1 << 1,      /* Other lanes may run after it, so it ends its block. */
    KB_DRAFT_LEAVES = 1 << 2,    /* The next draft never follows it. */
    KB_DRAFT_REMOVABLE = 1 << 3, /* It only computes its output. */
    KB_DRAFT_MOVE = 1 << 4,
    KB_DRAFT_STORES = 1 << 5,
    KB_DRAFT_LATCH = 1 << 6,
    KB_DRAFT_SYNCS = 1 << 7, /* A barrier or a warp operation. */
    KB_DRAFT_READS_SHARED = 1 << 8,
    KB_DRAFT_WRITES_SHARED = 1 << 9,
    KB_DRAFT_GENERIC = 1 << 10, /* Whether it uses shared memory is not known. */
    KB_DRAFT_CALLS = 1 << 11    /* A call or a return: any accesses may follow. */
};

typedef struct kb_draft {
    kb_emu_op op;
    kb_reg *regs;   /* Its inputs, and then its outputs. */
    uint32_t label; /* Its target; 0 for none. */
    unsigned flags;
} kb_draft;

typedef KB_LIST(kb_draft) kb_drafts;

typedef struct kb_value_info {
    bool is_wide;
    bool is_fixed; /* It is a constant or is set by the preamble, and so already has its slot. */
    kb_slot slot;
    /* While the block's number is `epoch`, this register equals `alias`, if that is still at
     * `alias_version`. Reading the alias in its place often leaves the move unused. */
    kb_reg alias;
    uint32_t epoch, version, alias_version;
} kb_value_info;

typedef struct kb_variable_place {
    kb_emu_area *area;        /* For a global, constant or shared variable. */
    uint32_t address, offset; /* For one in the frame: see kb_local_object. */
} kb_variable_place;

struct kb_lowering {
    kb_arena scratch;
    kb_routine *routine;
    kb_routine_code *code;
    kb_ptx_body body;
    const kb_ptx_origins *origins;
    kb_variable_place *places; /* For each of the body's variables. */
    /* The compiler's one variable for all local memory, and which registers point to its start. */
    const kb_ptx_variable *depot;
    bool *is_stack_pointer;

    kb_drafts drafts;
    KB_LIST(kb_value_info) values; /* Indexed by kb_reg. The PTX's registers come first, from 1. */
    kb_map constants;
    kb_reg carry, stack_used; /* Like every register, they start as 0. */
    uint32_t stack_address;   /* Of the object that alloca takes from. */
    uint32_t epoch, label_count;

    const kb_ptx_instruction *instruction;
    const kb_site *site;
    uint32_t taken;   /* A bit for each of the instruction's modifiers. */
    const char *lack; /* What a refusal should name, if not the instruction. */
    jmp_buf refusal;
};

/* ---- builder.c */

kb_reg kb_temporary(kb_lowering *l, bool is_wide);
/* Appends a step with new outputs. `out_wide` has a bit for each wide one. The draft that is
 * returned is valid until the next is appended. */
kb_draft *kb_emit(kb_lowering *l, kb_emu_step *step, unsigned flags, const kb_reg *in,
                  size_t in_count, kb_reg *out, size_t out_count, uint64_t out_wide);
/* Appends a removable step that has no input, and returns its output. */
kb_reg kb_emit_value(kb_lowering *l, kb_emu_step *step, uint32_t mode, bool is_wide);
/* Likewise, for a value that is the same in every block. It goes in a kernel's preamble. */
kb_reg kb_emit_invariant(kb_lowering *l, kb_emu_step *step, uint32_t mode, bool is_wide,
                         bool may_vary);
static inline uint32_t kb_new_label(kb_lowering *l) { return ++l->label_count; }
void kb_emit_label(kb_lowering *l, uint32_t label);
/* Branches if the predicate is `when`. With no predicate, it always does. */
void kb_emit_branch(kb_lowering *l, kb_reg predicate, bool when, uint32_t label);
/* Appends an operation that fails the launch: "the CPU back end cannot run `what`". */
void kb_emit_lack(kb_lowering *l, const char *what);
_Noreturn void kb_refuse_for(kb_lowering *l, const char *what);
void *kb_keep(kb_lowering *l, const void *data, size_t size); /* Copies it to the image's arena. */
kb_reg kb_offset(kb_lowering *l, kb_reg value, uint64_t offset); /* Adds a constant. */
kb_reg kb_equals(kb_lowering *l, kb_reg narrow, uint32_t constant);

#define KB_TYPE(kind, bits) ((kb_ptx_type){KB_PTX_##kind, bits, 1})

/* ---- variables.c */

kb_error *kb_lay_out_variables(kb_lowering *l);
kb_reg kb_local_address(kb_lowering *l, uint64_t address_in_frame);
kb_reg kb_address_of(kb_lowering *l, const kb_ptx_variable *variable, uint64_t offset);
/* Returns how far the depot's object at `offset` is from its first object, in addresses. */
uint64_t kb_depot_distance(const kb_lowering *l, uint64_t offset);
/* Whether the operand is an address that is a fixed offset in the frame, with that many items
 * there. */
bool kb_is_in_frame(kb_lowering *l, const kb_ptx_operand *address, size_t size, size_t count,
                    uint32_t *out_offset);
void kb_note_shared(kb_lowering *l, const kb_emu_area *variable); /* The routine uses it. */
bool kb_is_kernel_param(const kb_lowering *l, const kb_ptx_variable *variable);
/* Whether the instruction takes the address of one of the depot's objects, and that one's offset.
 */
bool kb_names_local_object(const kb_lowering *l, const kb_ptx_instruction *in,
                           uint64_t *out_offset);

/* ---- blocks.c, turns.c and slots.c, in the order of use. */

typedef struct kb_basic_block {
    size_t first, end; /* Its drafts. */
    size_t successor_count;
    struct kb_basic_block *successors[2];
} kb_basic_block;

typedef KB_LIST(kb_basic_block) kb_basic_blocks;

kb_basic_blocks kb_find_blocks(kb_lowering *l);
kb_slot kb_new_slot(kb_lowering *l, size_t lane_size); /* 0 for one that is always uniform. */
void kb_insert_turns(kb_lowering *l);
/* Removes what is unused, gives each register a slot, and makes the code's operations. */
void kb_assign_slots(kb_lowering *l);
