/* Values to bytes, and bytes to values. Messages continue "argument 'x' (float *) ". */
#pragma once

#include "call/unions.h"

/* `to` is zeroed, and need not be aligned. */
kb_error *kb_pack(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* Packs a record's items, or a list's by position. It adds those that overlap to `writes`, for
 * the caller to merge. `given`, which may be NULL, gets a mark for each member that had a value. */
kb_error *kb_pack_members(kb_frame *frame, const kb_type *type, kb_value *value, bool *given,
                          kb_union_writes *writes, unsigned char *to);
kb_error *kb_pack_address(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* An array behind a pointer or a reference. */
kb_error *kb_pack_array(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* For an array that is taken by value. `on` may be NULL. */
kb_error *kb_check_readable_now(const kb_stream *on, const kb_value *value);
/* A host array's elements, as a value of `type`. */
kb_error *kb_pack_array_copy(kb_frame *frame, const kb_type *type, const kb_value *value, void *to);

/* Whether an array's dtype, and for a struct its last axis, suits elements of `target`. */
kb_error *kb_check_dtype(kb_frame *frame, const kb_type *target, const kb_value *value);
KB_COLD kb_error *kb_wrong_dtype(const char *name, kb_dtype wanted, kb_dtype got);

/* "needs `wanted`, got ...", or the error that a KB_VALUE_REFUSED carries. */
KB_COLD kb_error *kb_pack_refuse(kb_arena *arena, const char *wanted, const kb_value *value);

kb_value kb_unpack(kb_arena *arena, const kb_type *type, const unsigned char *from);
/* The same after a call: a pointer to a container's or a string's copy gives that value back. */
kb_value kb_frame_unpack(const kb_frame *frame, const kb_type *type, const unsigned char *from);
/* Both replace the caller's items whose bytes changed. The second takes the struct's bytes. */
void kb_update_member(const kb_frame *frame, const kb_member *member, const unsigned char *before,
                      const unsigned char *now, kb_value *value);

/* Whether an item of a list of `item_type` is a row of several, rather than one. */
bool kb_is_row(const kb_type *item_type, const kb_value *item);

/* Whether the function may write `value` through a pointer or reference of `type`. */
static inline bool kb_may_write(const kb_type *type, const kb_value *value)
{
    return (value->flags & KB_VALUE_OUTPUT) ||
           (!(type->flags & KB_TYPE_TO_CONST) && !(value->flags & KB_VALUE_CONST));
}
