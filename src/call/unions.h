/* Packs unions. The caller may give several members, as in a union that a function returned. Their
 * values must then agree: one set of bytes must read back as every one of them. */
#pragma once

#include "call/frame.h"

/* A member of a union, and the whole struct's bytes just after that member was packed. */
typedef struct kb_union_write {
    const kb_member *member;
    kb_value *value;
    const unsigned char *bytes;
} kb_union_write;

typedef KB_LIST(kb_union_write) kb_union_writes;

/* Stores all `writes` in the struct at `to`, and fails if two disagree. If `before` is not NULL,
 * only the numbers that differ from those bytes are stored. */
kb_error *kb_union_merge(const kb_union_writes *writes, const unsigned char *before,
                         unsigned char *to);
