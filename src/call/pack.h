/* Packing converts the caller's values to the bytes of C types; unpacking converts back. Errors
 * here are written to follow a prefix such as "argument 'x' (float *) ". */
#pragma once

#include "call/unions.h"

/* Packs `value` as `type`. The caller has zeroed `to`, which need not be aligned. */
kb_error *kb_pack(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* Packs a struct from a record, or from a list by position. Adds union members to `writes`, to pass
 * to kb_union_merge. Sets `given[i]` for each member with a value, unless `given` is NULL. */
kb_error *kb_pack_members(kb_frame *frame, const kb_type *type, kb_value *value, bool *given,
                          kb_union_writes *writes, unsigned char *to);
kb_error *kb_pack_address(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* Packs the address of an array, for a pointer or a reference. */
kb_error *kb_pack_array(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* Records an array's device and stream; or for a host array, its region. `slot` has its address. */
kb_error *kb_frame_note_array(kb_frame *frame, const kb_value *value, bool writable, void *slot);
/* Fails if a kb_array is passed by value while the stream `on`, if any, is capturing a graph. */
kb_error *kb_check_readable_now(const kb_stream *on, const kb_value *value);
/* Copies a host array's elements into a parameter of `type` that is passed by value. */
kb_error *kb_pack_array_copy(kb_frame *frame, const kb_type *type, const kb_value *value, void *to);

/* Fails unless the array's dtype suits elements of `target`; for a struct, also its last axis. */
kb_error *kb_check_dtype(kb_frame *frame, const kb_type *target, const kb_value *value);
KB_COLD kb_error *kb_wrong_dtype(const char *name, kb_dtype wanted, kb_dtype got);

/* Returns the error "needs `wanted`, got ...", or the error that a KB_VALUE_REFUSED carries. */
KB_COLD kb_error *kb_pack_refuse(kb_arena *arena, const char *wanted, const kb_value *value);

kb_value kb_unpack(kb_arena *arena, const kb_type *type, const unsigned char *from);
/* As kb_unpack, but a pointer to a copied list, struct or string gives back the caller's value. */
kb_value kb_frame_unpack(const kb_frame *frame, const kb_type *type, const unsigned char *from);
/* Updates `value` if `member` has changed from the struct's bytes `before` to its bytes `now`. */
void kb_update_member(const kb_frame *frame, const kb_member *member, const unsigned char *before,
                      const unsigned char *now, kb_value *value);

/* Returns whether `item`, in a list of `item_type`, is a nested row and not a single value. */
bool kb_is_row(const kb_type *item_type, const kb_value *item);

/* Whether the function may write `value` through a pointer or reference of `type`. */
static inline bool kb_may_write(const kb_type *type, const kb_value *value)
{
    return (value->flags & KB_VALUE_OUTPUT) ||
           (!(type->flags & KB_TYPE_TO_CONST) && !(value->flags & KB_VALUE_CONST));
}
