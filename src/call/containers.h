/* A container is a list, a kb.ref or a struct. When one is passed for a pointer, it is copied to a
 * buffer called a temporary, and the function's changes are written back after the call.
 *
 * As in C, a container that is passed twice must have one address. So packing records each place
 * where a container occurs. Afterwards, a temporary whose whole content also occurs in a larger one
 * is moved into the larger one. Recording starts at the first value with KB_VALUE_SHARED. */
#pragma once

#include "call/frame.h"

typedef struct kb_occurrence { /* One place in a temporary where a container was packed. */
    struct kb_temporary *in;
    size_t offset, size;
    const kb_type *type; /* NULL for a whole temporary, and for a row of a nested list. */
    kb_value *value;     /* The item that holds the container; NULL for a whole temporary. */
    const struct kb_occurrences *all; /* All the container's places, in the order of packing. */
    /* For a repeat, like the second v in [v, v], the place whose bytes are written back to v. */
    const struct kb_occurrence *original;
} kb_occurrence;

typedef struct kb_occurrences {
    KB_LIST(kb_occurrence *) list;
} kb_occurrences;

typedef struct kb_temporary {
    const kb_type *pointer;     /* The parameter's pointer or reference type. */
    const kb_type *item_type;   /* The temporary is an array of this type. */
    KB_LIST(kb_value *) values; /* The caller's value for each item. */
    const kb_value *source;     /* The container, as it was given. */
    const char *name;
    bool writable, for_host, has_repeats;
    unsigned char *memory, *packed_at; /* Its bytes now, and before kb_frame_join moved it. */
    unsigned char *end;                /* The end of the buffer at `packed_at`. */
    size_t size;                       /* In bytes, rounded up to whole elements of `pointer`. */
    const unsigned char *before;       /* If writable, its bytes before the call. */
    kb_occurrences places;
    struct kb_temporary *root; /* The temporary that owns `memory`, if known yet; may be itself. */
} kb_temporary;

/* Records that `container` was packed at `offset` in the temporary `in`, or as all of it if
 * `is_whole`. Returns the new record, or NULL if none is needed. */
kb_occurrence *kb_note_occurrence(kb_frame *frame, kb_temporary *in, kb_value *container,
                                  bool is_whole, size_t offset, const kb_type *type);
/* Returns this container's temporary of this pointer type, even one still being filled; or NULL. */
kb_temporary *kb_known_temporary(kb_frame *frame, const kb_value *container, const kb_type *pointer,
                                 bool writable);
/* After packing: merges temporaries that must share memory, and saves the writable ones' bytes. */
kb_error *kb_frame_join(kb_frame *frame);
/* After the call: replaces the caller's items whose bytes have changed in `copy`. */
void kb_write_back(const kb_frame *frame, kb_temporary *copy);
