/* Containers: lists, references and structs. One that is passed for a pointer is copied to a
 * temporary, and its changes are carried back after the call.
 *
 * A container that occurs more than once must be one memory, as in C. So packing notes each place
 * where one lies, and afterwards a temporary whose content is all within another is moved there.
 * Nothing is noted until a value with KB_VALUE_SHARED is met. */
#pragma once

#include "call/frame.h"

typedef struct kb_occurrence {
    struct kb_temporary *in;
    size_t offset, size;
    const kb_type *type; /* NULL for a whole temporary, and for a row of a nested list. */
    kb_value *value;     /* The item that holds the container; NULL for a whole temporary. */
    const struct kb_occurrences *all; /* Of the same container, in the order of packing. */
    /* If the container is also elsewhere in this memory, as in [v, v], that first place. */
    const struct kb_occurrence *original;
} kb_occurrence;

typedef struct kb_occurrences {
    KB_LIST(kb_occurrence *) list;
} kb_occurrences;

typedef struct kb_temporary {
    const kb_type *pointer;     /* Or reference. */
    const kb_type *item_type;   /* It is an array of these, */
    KB_LIST(kb_value *) values; /* which have these values. */
    const kb_value *source;     /* The container, as it was given. */
    const char *name;
    bool writable, for_host, has_repeats;
    unsigned char *memory, *packed_at; /* They differ once it has moved. */
    unsigned char *end;                /* Of the memory that it is in. */
    size_t size;                       /* In whole targets of the pointer. */
    const unsigned char *before;
    kb_occurrences places;
    struct kb_temporary *root; /* Whose memory it is in; NULL until that is settled. */
} kb_temporary;

/* Notes that a container lies in a temporary; see kb_occurrence for `type` and `is_whole`. Returns
 * the place, or NULL if there is no need of one. */
kb_occurrence *kb_note_occurrence(kb_frame *frame, kb_temporary *in, kb_value *container,
                                  bool is_whole, size_t offset, const kb_type *type);
/* A temporary that was made of this container for such a pointer, and may still be being filled. */
kb_temporary *kb_known_temporary(kb_frame *frame, const kb_value *container, const kb_type *pointer,
                                 bool writable);
/* After packing: joins the temporaries that are one memory, and lists the frame's updates. */
kb_error *kb_frame_join(kb_frame *frame);
void kb_write_back(const kb_frame *frame, kb_temporary *copy);
