/* Converts numbers to and from the bytes of a C scalar. */
#pragma once

#include "reflect/type.h"

/* Stores `value` as `dtype`, rounding floats to nearest. Fails for a number out of range, and for a
 * float given for an integer. `bits` is the width of a bit-field, and otherwise 0. */
kb_error *kb_number_store(const kb_value *value, kb_dtype dtype, unsigned bits, void *to);
void kb_integer_range(kb_dtype dtype, unsigned bits, int64_t *out_low, uint64_t *out_high);
kb_value kb_number_load(kb_dtype dtype, const void *from);

/* Store and load a bit-field `member` of the struct at `base`. */
kb_error *kb_bit_field_store(const kb_value *value, const kb_member *member, unsigned char *base);
kb_value kb_bit_field_load(const kb_member *member, const unsigned char *base);

static inline bool kb_value_is_number(const kb_value *value)
{
    return value->kind >= KB_VALUE_BOOL && value->kind <= KB_VALUE_COMPLEX;
}
