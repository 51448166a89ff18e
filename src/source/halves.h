/* Cuts a preprocessed CUDA unit in two: plain C++ for the host's compiler, and device code for
 * NVRTC. Each half is preprocessed by the C++ compiler with the macros that nvcc would define, and
 * keeps only the items that it needs. Lines keep their numbers. */
#pragma once

#include "source/items.h"
#include "source/tokenize.h"

/* Something in the source that only nvcc can compile. `what` is NULL if there is none. */
typedef struct kb_obstacle {
    const char *what;
    const kb_token *at;
} kb_obstacle;

/* Records an obstacle, unless there is an earlier one. */
static inline void kb_obstruct(kb_obstacle *first, const kb_token *at, const char *what)
{
    if (!first->what) *first = (kb_obstacle){what, at};
}

typedef struct kb_host_half {
    /* Each kernel is a stub that passes its arguments to guest/cuda/kb_launch.h. */
    const char *text;
    bool has_instances; /* Only its object file can tell which kernels the device half needs. */
    kb_obstacle obstacle;
} kb_host_half;

/* `tokens` are all the tokens of `text`, with the system headers'. */
kb_host_half kb_host_half_of(kb_arena *arena, const char *text, const kb_tokens *tokens);

typedef struct kb_device_half {
    const char *text;
    kb_strings headers; /* The headers of CUDA's that it includes. */
    /* The unqualified names of the host's constants in it, except any that a device variable has.
     */
    kb_strings constants;
    bool has_layouts;       /* It defines a class with data. */
    bool has_auto_argument; /* A template has an `auto` parameter. */
    kb_obstacle obstacle;
} kb_device_half;

/* The device's side of a unit: its text without the system's headers, and the items of that. */
typedef struct kb_device_source {
    const char *text;
    kb_tokens tokens;
    kb_item_list items;
} kb_device_source;

/* `preprocessed` must have been made with -dD. `cuda_folders` are where it found CUDA's headers. */
const char *kb_device_text_of(kb_arena *arena, const kb_snapshot *snapshot,
                              const char *preprocessed, const kb_strings *cuda_folders);
kb_device_source kb_device_source_of(kb_arena *arena, const kb_snapshot *snapshot,
                                     const char *device_text);
/* `instances` is C++ that names the wanted instances of templates. With `only_instances`, no other
 * kernel is kept. */
kb_device_half kb_device_half_of(kb_device_source *source, const kb_snapshot *snapshot,
                                 const char *instances, bool only_instances);
/* Returns `text` without the includes that neither it nor `also` needs, and lists the rest. */
const char *kb_device_text_trim(kb_arena *arena, const char *text, const char *also,
                                kb_strings *out_headers);
