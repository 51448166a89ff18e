/* The part of table.h that describes textures. */
#ifndef KB_GUEST_TEXTURES_H
#define KB_GUEST_TEXTURES_H

#include <stddef.h>

/* The enums' values are those of CUDA's runtime. */
enum { KB_GUEST_SIGNED, KB_GUEST_UNSIGNED, KB_GUEST_FLOAT };
enum { KB_GUEST_WRAP, KB_GUEST_CLAMP, KB_GUEST_MIRROR, KB_GUEST_BORDER };

typedef struct kb_guest_texture {
    const char *data;
    size_t width, height, pitch; /* With one axis, the height is 0. */
    int kind, bits, channels;
    int address[2];
    int linear, normalized, as_float;
    float border[4];
} kb_guest_texture;

typedef struct kb_guest_fetch {
    unsigned long long texture;
    int axes;     /* 0 for the texel at `index`, with no filtering. */
    int is_float; /* What the kernel expects. */
    int index;
    float x, y;
} kb_guest_fetch;

#endif
