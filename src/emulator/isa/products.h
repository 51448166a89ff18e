/* The tensor cores' arithmetic: D = A * B + C, for one warp. */
#pragma once

#include "emulator/isa/arithmetic.h"

enum { KB_MOST_SUMS = 256, KB_MOST_FACTORS = 1024 };

/* An item's position among a warp's words, in bits: (word * KB_WARP + lane) * 32 + shift. */
typedef uint16_t kb_bit_position;

typedef struct kb_product_operand {
    kb_ptx_type type;
    kb_bit_position *at; /* For each item, by rows. */
} kb_product_operand;

typedef struct kb_product {
    /* A is m by k, and B is `depth` by n. A word of single bits counts as one item. */
    unsigned m, n, k, depth;
    kb_product_operand a, b, c, d;
    unsigned result_words;
    /* For each item of A, the row of B that it multiplies. If A is sparse, then `selectors` gives
     * the position of two bits, and their value in halves of `selector_step` is added to that. */
    uint8_t *partners;
    kb_bit_position *selectors;
    unsigned selector_step;
    unsigned block;       /* How many real products are added before each rounding. */
    kb_rounding rounding; /* For doubles. */
    bool saturates, xors; /* For integers and for bits. */
} kb_product;

kb_warp_function *kb_product_function(const kb_product *product); /* Its form is the product. */
