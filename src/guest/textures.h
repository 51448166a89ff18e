/* The part of table.h that describes textures. */
#ifndef KB_GUEST_TEXTURES_H
#define KB_GUEST_TEXTURES_H

#include <stddef.h>

/* The enums' values are those of CUDA's runtime. */
enum { KB_GUEST_SIGNED, KB_GUEST_UNSIGNED, KB_GUEST_FLOAT };
enum { KB_GUEST_WRAP, KB_GUEST_CLAMP, KB_GUEST_MIRROR, KB_GUEST_BORDER };
enum { KB_GUEST_EDGE_ZERO, KB_GUEST_EDGE_CLAMP, KB_GUEST_EDGE_TRAP };

typedef struct kb_guest_texture {
    const char *data;
    size_t width, height, pitch; /* With one axis, the height is 0. */
    int kind, bits, channels;
    int address[3];
    int linear, normalized, as_float;
    float border[4];
    /* The rest only the CPU back end reads. Slices, layers and faces follow one another. */
    size_t depth, layers; /* 0 where there are none. A cubemap's layer has six faces. */
    int is_cubemap, is_surface;
} kb_guest_texture;

typedef enum kb_guest_access {
    KB_GUEST_INDEX,  /* The texel at index[0], with no filtering. */
    KB_GUEST_SAMPLE, /* The value at `at`, which for a cubemap is a direction. */
    KB_GUEST_GATHER, /* The channel index[2] of the four texels around `at`. */
    KB_GUEST_LOAD,   /* A surface's bytes at `index`, whose first counts bytes. */
    KB_GUEST_STORE   /* The same, from the words in which the others give their result. */
} kb_guest_access;

/* What an access takes the texture for: its count of axes, and these. */
enum { KB_GUEST_AXES = 3, KB_GUEST_LAYERED = 4, KB_GUEST_CUBEMAP = 8 };

typedef struct kb_guest_fetch {
    unsigned long long texture;
    kb_guest_access access;
    int form;
    int is_float; /* What the kernel expects of a texture. */
    int layer;    /* For a cubemap's surface, the face, counted through all layers. */
    union {
        float at[3];
        int index[3];
    };
    int size, edge; /* For a surface: the bytes to move, and KB_GUEST_EDGE_*. */
} kb_guest_fetch;

#endif
