/* The members of a union. Several may be given, as when the union was read back, and then they
 * must agree: there must be bytes from which each reads as its value. */
#pragma once

#include "call/frame.h"

/* A member that overlaps others, and the struct's bytes just after that member was packed. */
typedef struct kb_union_write {
    const kb_member *member;
    kb_value *value;
    const unsigned char *bytes;
} kb_union_write;

typedef KB_LIST(kb_union_write) kb_union_writes;

/* Stores every layer in the struct at `to`, and refuses two that disagree. Unless `before` is NULL,
 * only the numbers that differ from it count. */
kb_error *kb_union_merge(const kb_union_writes *writes, const unsigned char *before,
                         unsigned char *to);
