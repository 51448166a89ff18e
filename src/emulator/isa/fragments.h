/* A fragment is a matrix that is spread over a warp's registers, for the tensor cores. */
#pragma once

#include "emulator/isa/arithmetic.h"

typedef struct kb_shape {
    unsigned m, n, k;
} kb_shape;

typedef enum kb_matrix { KB_MATRIX_A, KB_MATRIX_B, KB_MATRIX_SUM } kb_matrix;

/* A lane's number divided by 4 selects a row, and the remainder selects a run of adjacent items in
 * that row. Each letter of `order` then doubles the lane's items: r by taking the next rows, c by
 * taking the next columns, and = by repeating them. */
typedef struct kb_fragment {
    unsigned rows, columns; /* Of the matrix. */
    unsigned bits, run;
    const char *order;
    bool is_transposed; /* Rows and columns change places in the description above. */
} kb_fragment;

typedef struct kb_cell {
    unsigned row, column;
} kb_cell;

kb_shape kb_take_shape(kb_lowering *l);
kb_ptx_type kb_take_item_type(kb_lowering *l);
/* These refuse a combination that does not exist. */
kb_fragment kb_mma_fragment(kb_lowering *l, kb_matrix matrix, kb_shape shape, unsigned bits);
kb_fragment kb_wmma_fragment(kb_lowering *l, kb_matrix matrix, kb_shape shape, kb_ptx_type type);

static inline unsigned kb_items_in_lane(const kb_fragment *f) { return f->run << strlen(f->order); }
static inline unsigned kb_words_in_lane(const kb_fragment *f)
{
    return kb_items_in_lane(f) * f->bits / 32;
}
kb_cell kb_cell_of(const kb_fragment *f, unsigned lane, unsigned item);

/* These move a vector operand as narrow words. A double is two of them, with the low one first. */
void kb_read_words(kb_lowering *l, size_t index, unsigned count, kb_ptx_type type, kb_reg *out);
void kb_write_words(kb_lowering *l, unsigned count, kb_ptx_type type, const kb_reg *words);

void kb_lower_wmma_product(kb_lowering *l);
