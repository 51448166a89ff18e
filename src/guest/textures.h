/* Part of table.h: textures and surfaces. */
#pragma once

#include <stddef.h>

/* Channel kinds, textures' address modes and surfaces' boundary modes, numbered as in CUDA. */
enum { KB_GUEST_SIGNED, KB_GUEST_UNSIGNED, KB_GUEST_FLOAT };
enum { KB_GUEST_WRAP, KB_GUEST_CLAMP, KB_GUEST_MIRROR, KB_GUEST_BORDER };
enum { KB_GUEST_EDGE_ZERO, KB_GUEST_EDGE_CLAMP, KB_GUEST_EDGE_TRAP };

typedef struct kb_guest_texture {
    const char *data;
    size_t width, height, pitch; /* `height` is 0 for a 1D texture. */
    int kind, bits, channels;
    int address[3];
    int linear, normalized, as_float;
    float border[4];
    /* Only the CPU back end reads the rest. Slices, layers and faces are stored consecutively. */
    size_t depth, layers; /* 0 if unused. Each layer of a cubemap has six faces. */
    int is_cubemap, is_surface;
} kb_guest_texture;

typedef enum kb_guest_access {
    KB_GUEST_INDEX,  /* The texel at index[0], with no filtering. */
    KB_GUEST_SAMPLE, /* The value at `at`, which for a cubemap is a direction. */
    KB_GUEST_GATHER, /* Channel index[2] of the four texels around `at`. */
    KB_GUEST_LOAD,   /* Reads a surface at `index`, where index[0] counts bytes. */
    KB_GUEST_STORE   /* Writes a surface at `index`, from the `out` array of `fetch`. */
} kb_guest_access;

/* Bits of kb_guest_fetch.form, the texture that a kernel expects. AXES masks its axis count. */
enum { KB_GUEST_AXES = 3, KB_GUEST_LAYERED = 4, KB_GUEST_CUBEMAP = 8 };

typedef struct kb_guest_fetch {
    unsigned long long texture;
    kb_guest_access access;
    int form;
    int is_float; /* Whether the kernel expects floats from a texture. */
    int layer;    /* For a cubemap surface, the face's index across all layers. */
    union {
        float at[3];
        int index[3];
    };
    int size, edge; /* For a surface: the bytes to move, and KB_GUEST_EDGE_*. */
} kb_guest_fetch;
