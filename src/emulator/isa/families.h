/* What the files behind kb_memory_lowerers and kb_control_lowerers share. */
#pragma once

#include "emulator/isa/arithmetic.h"
#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"

/* ---- moves.c */

kb_reg kb_generic(kb_lowering *l, kb_ptx_space space, kb_reg address); /* The result is wide. */
kb_lower kb_lower_alloca, kb_lower_stack_pointer;
kb_lower kb_lower_mov, kb_lower_cvta, kb_lower_isspacep, kb_lower_mapa;

/* ---- memory.c */

/* Takes a vector's length and a type. 128 bits count as a vector of two. */
kb_ptx_type kb_take_items(kb_lowering *l, unsigned *out_count);
kb_ptx_space kb_take_space(kb_lowering *l);
kb_access kb_take_ordering(kb_lowering *l); /* Takes a memory order and a scope. */
/* Gives `access` the address in a bracketed operand. Its space must be set. */
kb_access kb_with_address(kb_lowering *l, kb_access access, const kb_ptx_operand *address);
void kb_emit_fence(kb_lowering *l, bool is_for_block);
void kb_lower_nothing(kb_lowering *l); /* For a hint. It takes every modifier. */

/* ---- async.c, textures.c and warps.c */

kb_lower kb_lower_cp, kb_lower_mbarrier, kb_lower_async_store;
kb_lower kb_lower_texture, kb_lower_surface;
void kb_sync_warp(kb_lowering *l, kb_reg mask);
kb_lower kb_lower_shfl, kb_lower_vote, kb_lower_match, kb_lower_redux, kb_lower_elect,
    kb_lower_activemask;
