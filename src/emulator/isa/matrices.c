/* mma and wmma.mma. Lowering finds where each item of each matrix is; products.c computes. */
#include "emulator/isa/fragments.h"
#include "emulator/isa/products.h"

typedef struct builder {
    kb_lowering *l;
    kb_product *product;
    kb_reg in[KB_MOST_WARP_WORDS];
    unsigned in_count;
} builder;

static void *allocate(builder *b, size_t count, size_t size)
{
    return kb_alloc(kb_lowering_arena(b->l), count, size);
}

static kb_bit_position position_of(unsigned first_word, unsigned lane, unsigned bit)
{
    return (kb_bit_position)(((first_word + bit / 32) * KB_WARP + lane) * 32 + bit % 32);
}

/* Reads an operand's words, unless it is the result. Returns the index of the first. */
static unsigned take_words(builder *b, size_t index, unsigned count, kb_ptx_type type)
{
    if (index == 0) {
        b->product->result_words = count;
        return 0;
    }
    kb_read_words(b->l, index, count, type, &b->in[b->in_count]);
    b->in_count += count;
    return b->in_count - count;
}

static kb_product_operand *operand_at(builder *b, size_t index)
{
    kb_product *p = b->product;
    return index == 0 ? &p->d : index == 1 ? &p->a : index == 2 ? &p->b : &p->c;
}

static kb_matrix matrix_at(size_t index)
{
    return index == 1 ? KB_MATRIX_A : index == 2 ? KB_MATRIX_B : KB_MATRIX_SUM;
}

static void place_fragment(builder *b, size_t index, kb_fragment f)
{
    kb_product_operand *operand = operand_at(b, index);
    if (f.bits == 1) { /* Each word becomes one item. */
        *(index == 1 ? &f.columns : &f.rows) /= 32;
        f.run = 1, f.bits = operand->type.bits = 32;
    }
    unsigned first = take_words(b, index, kb_words_in_lane(&f), operand->type);
    operand->at = allocate(b, (size_t)f.rows * f.columns, sizeof *operand->at);
    for (unsigned item = 0; item < f.rows * f.columns / KB_WARP; item++)
        for (unsigned lane = 0; lane < KB_WARP; lane++) {
            kb_cell cell = kb_cell_of(&f, lane, item);
            operand->at[cell.row * f.columns + cell.column] =
                position_of(first, lane, item * f.bits);
        }
    if (index == 1) b->product->m = f.rows, b->product->k = f.columns;
    if (index == 2) b->product->depth = f.rows, b->product->n = f.columns;
}

/* With halves, m8n8k4 is four products, each in eight lanes. Here their matrices are stacked. */
static void place_quarters(builder *b, size_t index, bool is_by_column)
{
    kb_product_operand *operand = operand_at(b, index);
    unsigned items = matrix_at(index) == KB_MATRIX_SUM ? 8 : 4, bits = operand->type.bits;
    unsigned first = take_words(b, index, items * bits / 32, operand->type);
    operand->at = allocate(b, (size_t)items * KB_WARP, sizeof *operand->at);
    for (unsigned lane = 0; lane < KB_WARP; lane++)
        for (unsigned i = 0; i < items; i++) {
            unsigned half = lane / 16 * 4, t = lane % 4, at;
            if (index == 1)
                at = is_by_column ? (half + i) * 4 + t : (half + t) * 4 + i;
            else if (index == 2)
                at = is_by_column ? i * 8 + half + t : t * 8 + half + i;
            else
                at = bits == 16 ? (half + t) * 8 + i
                                : (half + (t & 1) + (i & 2)) * 8 + (i & 5) + (t & 2);
            operand->at[lane / 4 % 4 * items * 8 + at] = position_of(first, lane, i * bits);
        }
    kb_product *p = b->product;
    p->m = 32, p->n = 8, p->k = 4, p->depth = 16;
}

static void pair_factors(builder *b)
{
    kb_product *p = b->product;
    p->partners = allocate(b, (size_t)p->m * p->k, 1);
    for (unsigned i = 0; i < p->m * p->k; i++)
        p->partners[i] = (uint8_t)(i % p->k + (p->depth == 4 * p->k ? i / (8 * p->k) * p->k : 0));
}

/* Each four bits of metadata choose two of a chunk's four parts. A part is one item, two of 4 bits,
 * or half of a tf32. */
static void pair_sparse_factors(builder *b)
{
    kb_product *p = b->product;
    unsigned bits = p->a.type.bits, step = bits == 4 ? 4 : bits == 32 ? 1 : 2;
    unsigned row_bits = p->k * 4 / step, lanes = row_bits / 16, first = take_words(b, 4, 1, KB_B32);
    u64 selector;
    kb_require(b->l,
               kb_is_constant(b->l, kb_input(b->l, 5, KB_B32), &selector) && selector < 4 / lanes);
    p->selector_step = step;
    p->selectors = allocate(b, (size_t)p->m * p->k, sizeof *p->selectors);
    for (unsigned i = 0; i < p->m * p->k; i++) {
        unsigned row = i / p->k, item = i % p->k,
                 bit = (bits == 4 ? item / 2 * 2 : item * 4 / step);
        unsigned lane = row % 8 * 4 + (unsigned)selector * lanes;
        p->partners[i] = (uint8_t)(item / step * step * 2 + (bits == 4 ? item % 2 : 0));
        p->selectors[i] = bits >= 16 ? position_of(first, lane + bit / 16, row / 8 * 16 + bit % 16)
                                     : position_of(first, lane + bit / 32 * 2 + row / 8, bit % 32);
    }
}

static bool can_add(kb_ptx_type factor, kb_ptx_type sum)
{
    if (!kb_is_real(factor)) return factor.bits <= 8 && kb_is_signed(sum) && sum.bits == 32;
    if (factor.bits == 64) return sum.bits == 64;
    return !kb_is_float(factor) && (kb_is_float(sum) || (kb_is_half(factor) && kb_is_half(sum)));
}

/* Takes the types and the modifiers that depend on them. */
static builder begin_product(kb_lowering *l)
{
    kb_product *p = KB_NEW(kb_lowering_arena(l), kb_product);
    size_t types = 0;
    KB_EACH (modifier, kb_instruction(l)->modifiers)
        types += kb_ptx_type_named(*modifier).kind != 0;
    bool implies_halves = types == 2 && kb_is(l, "wmma");
    p->d.type = kb_take_item_type(l);
    p->a.type = implies_halves ? kb_ptx_type_named("f16") : kb_take_item_type(l);
    p->b.type = implies_halves ? p->a.type : kb_take_item_type(l);
    p->c.type = kb_take_item_type(l);
    kb_ptx_type a = p->a.type;
    kb_require(l, can_add(a, p->c.type) && can_add(a, p->d.type) && a.bits == p->b.type.bits);
    kb_require(l, kb_is_real(a) ? a.kind == p->b.type.kind : !kb_is_real(p->b.type));
    if (a.bits == 1) {
        int logic = kb_take_one(l, "and xor");
        kb_require(l, logic >= 0 && kb_take(l, "popc"));
        p->xors = logic;
    } else if (a.bits == 64) {
        int rounding = kb_take_one(l, KB_ROUNDINGS);
        p->rounding = rounding < 0 ? KB_TO_NEAREST : (kb_rounding)rounding;
    } else if (!kb_is_real(a)) {
        p->saturates = kb_take(l, "satfinite");
    }
    return (builder){l, p};
}

static void finish_product(builder *b)
{
    kb_product *p = b->product;
    kb_reg out[KB_MOST_WARP_WORDS];
    if (!p->block) p->block = p->k;
    kb_warp_apply(b->l, kb_product_function(p), p, b->in, b->in_count, out, p->result_words);
    kb_write_words(b->l, p->result_words, p->d.type, out);
}

void kb_lower_mma(kb_lowering *l)
{
    bool is_sparse = kb_take(l, "sp sp::ordered_metadata");
    int layouts[2];
    for (int i = 0; i < 2; i++) layouts[i] = kb_take_one(l, "row col");
    kb_require(l, kb_take(l, "sync") && kb_take(l, "aligned") && layouts[1] >= 0);
    kb_require_inputs(l, is_sparse ? 5 : 3);
    kb_shape shape = kb_take_shape(l), stored = {shape.m, shape.n, shape.k >> is_sparse};
    builder b = begin_product(l);
    unsigned bits = b.product->a.type.bits, row_bits = stored.k * bits;
    if (kb_is_half(b.product->a.type) && shape.m == 8 && shape.k == 4 && !is_sparse) {
        for (size_t i = 0; i < 4; i++) place_quarters(&b, i, layouts[i == 2]);

    } else {
        kb_require(l, layouts[0] == 0 && layouts[1] == 1 &&
                          b.product->c.type.bits == b.product->d.type.bits);
        kb_require(l, shape.m == 8
                          ? row_bits == (bits == 64 ? 256 : 128) && (bits <= 8 || bits == 64)
                          : bits == 64 || row_bits <= 256);
        kb_require(l, !is_sparse || (shape.m == 16 && bits > 1 && bits < 64));
        for (size_t i = 0; i < 4; i++)
            place_fragment(&b, i,
                           kb_mma_fragment(l, matrix_at(i), i == 1 ? stored : shape,
                                           operand_at(&b, i)->type.bits));
    }
    pair_factors(&b);
    if (is_sparse) pair_sparse_factors(&b);
    finish_product(&b);
}

void kb_lower_wmma_product(kb_lowering *l)
{
    for (int i = 0; i < 2; i++) kb_require(l, kb_take(l, "row col")); /* Loading evens them out. */
    kb_require_inputs(l, 3);
    kb_shape shape = kb_take_shape(l);
    builder b = begin_product(l);
    for (size_t i = 0; i < 4; i++)
        place_fragment(&b, i, kb_wmma_fragment(l, matrix_at(i), shape, operand_at(&b, i)->type));
    if (b.product->a.type.kind == KB_PTX_TF32) b.product->block = 4;
    pair_factors(&b);
    finish_product(&b);
}
