/* Shared symbols let all the builds of a module use one set of variables.
 *
 * A late build compiles the source again after the module is loaded, so it has its own copy of each
 * variable. It lists the places in its code that refer to that copy, and loading redirects them to
 * the oldest build that has the variable. The cache stores these lists, but bundles do not. */
#pragma once

#include "bundle/codec.h"

/* Eight bytes at the offset `place` in a late build's host code. Loading sets them to a shared
 * symbol's address plus `addend`. */
typedef struct kb_reference {
    size_t place;
    int64_t addend;
    bool is_relative; /* The address is written relative to the start of the library. */
} kb_reference;

enum {
    /* A function, such as the CUDA runtime's, that late builds call in the first build. */
    KB_SYMBOL_FUNCTION = 1 << 0,
    KB_SYMBOL_DEVICE = 1 << 1, /* A variable on the GPU, which the driver finds by `symbol`. */
    KB_SYMBOL_MANAGED = 1 << 2,
    /* The remaining flags are set only in a late build. */
    KB_SYMBOL_SLOT = 1 << 3,   /* Device code loads its address from KB_SLOT_PREFIX + symbol. */
    KB_SYMBOL_HOLLOW = 1 << 4, /* The build's own copy was left out, to save memory. */
    KB_SYMBOL_NEEDED = 1 << 5, /* The function that this build was made for can reach it. */
    KB_SYMBOL_APART = 1 << 6,  /* Cannot be shared: the build can use only its own copy. */
    /* The build's copy is uninitialised: its value needs a constructor or a variable's address. */
    KB_SYMBOL_UNCONSTRUCTED = 1 << 7,
    /* Each build has a copy in its own constant memory, and an assignment writes to them all. */
    KB_SYMBOL_CONSTANT = 1 << 8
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
/* With its unit's number, an empty kernel through which the driver finds that unit's variables. */
#define KB_ANCHOR_KERNEL "__kb_anchor"
/* Names an empty function, which a late build calls in place of constructors and destructors. */
#define KB_SYMBOL_IDLE "nothing"

const kb_shared_symbol *kb_shared_symbol_named(const kb_shared_symbols *shared_symbols,
                                               const char *name);
void kb_shared_symbols_code(kb_codec *codec, kb_shared_symbols *shared_symbols);
