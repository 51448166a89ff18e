/* What makes all the builds of a module one program.
 *
 * A late build is the source again, with a probe, after the module is loaded. It has its own copy
 * of each variable, and lists the places in its code that refer to that copy. Loading it points
 * those places at the variable of the first build that has one. Only the cache stores links. */
#pragma once

#include "bundle/codec.h"

/* Eight bytes of a late build's host library that must hold a link's address, plus `addend`. */
typedef struct kb_reference {
    size_t place;
    int64_t addend;
    bool is_relative; /* To the start of the library. */
} kb_reference;

enum {
    /* The first build has the code, such as the CUDA runtime's; a late one only refers to it. */
    KB_SYMBOL_FUNCTION = 1 << 0,
    KB_SYMBOL_DEVICE = 1 << 1, /* A GPU's variable, which the driver finds by its symbol. */
    KB_SYMBOL_MANAGED = 1 << 2,
    /* The rest are for a late build. */
    KB_SYMBOL_SLOT = 1 << 3,   /* Device code takes the address from KB_SLOT_PREFIX + symbol. */
    KB_SYMBOL_HOLLOW = 1 << 4, /* The build's own copy was left out, to save memory. */
    KB_SYMBOL_NEEDED = 1 << 5, /* The function that the probe asked for can reach it. */
    KB_SYMBOL_APART = 1 << 6,  /* The build can use only its own copy. */
    /* Its own copy lacks its first value, which needs a constructor or another variable's address.
     */
    KB_SYMBOL_UNCONSTRUCTED = 1 << 7,
    KB_SYMBOL_CONSTANT = 1
        << 8 /* It stays in the build's constant memory, which assignments reach. */
};

typedef struct kb_shared_symbol {
    const char *name; /* The same in every build of one source. */
    const char *symbol;
    uint32_t flags;
    size_t address, size;
    KB_LIST(kb_reference) references;
} kb_shared_symbol;

typedef KB_LIST(kb_shared_symbol) kb_shared_symbols;

#define KB_SLOT_PREFIX "__kb_slot_"
/* A kernel in each of nvcc's builds, from which the driver leads to the build's variables. */
#define KB_ANCHOR_KERNEL "__kb_anchor"
/* The link that stands for a function which does nothing. It replaces constructors and destructors.
 */
#define KB_SYMBOL_IDLE "nothing"

const kb_shared_symbol *kb_shared_symbol_named(const kb_shared_symbols *shared_symbols,
                                               const char *name);
void kb_shared_symbols_code(kb_codec *codec, kb_shared_symbols *shared_symbols);
