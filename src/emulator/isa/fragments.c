/* The layouts of fragments, and the instructions that load, store and transpose them. */
#include "emulator/isa/fragments.h"

kb_shape kb_take_shape(kb_lowering *l)
{
    static const kb_shape shapes[] = {{16, 8, 4},   {16, 8, 8},   {16, 8, 16},  {16, 8, 32},
                                      {16, 8, 64},  {16, 8, 128}, {16, 8, 256}, {8, 8, 4},
                                      {8, 8, 16},   {8, 8, 32},   {8, 8, 128},  {16, 16, 8},
                                      {16, 16, 16}, {32, 8, 16},  {8, 32, 16}};
    int index =
        kb_take_one(l, "m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256 "
                       "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n16k8 m16n16k16 m32n8k16 m8n32k16");
    kb_require(l, index >= 0);
    return shapes[index];
}

kb_ptx_type kb_take_item_type(kb_lowering *l)
{
    return kb_take_type_in(l, "f32 f16 bf16 tf32 f64 s32 u8 s8 u4 s4 b1");
}

static kb_fragment unordered(kb_matrix matrix, kb_shape shape, unsigned bits)
{
    return (kb_fragment){.rows = matrix == KB_MATRIX_B ? shape.k : shape.m,
                         .columns = matrix == KB_MATRIX_A ? shape.k : shape.n,
                         .bits = bits,
                         .run = matrix == KB_MATRIX_SUM ? 2
                                : bits < 32             ? 32 / bits
                                                        : 1,
                         .is_transposed = matrix == KB_MATRIX_B};
}

/* Takes the first order that covers the matrix, from a list that ends with NULL. */
static kb_fragment ordered(kb_lowering *l, kb_fragment f, const char *const *orders)
{
    for (; (f.order = *orders); orders++) {
        kb_cell last = kb_cell_of(&f, KB_WARP - 1, kb_items_in_lane(&f) - 1);
        if (last.row + 1 == f.rows && last.column + 1 == f.columns) return f;
    }
    kb_refuse(l);
}

kb_fragment kb_mma_fragment(kb_lowering *l, kb_matrix matrix, kb_shape shape, unsigned bits)
{
    static const char *const orders[] = {"", "c", "cc", "r", "rc", "rcc", NULL};
    kb_require(l, shape.n == 8 && shape.m <= 16);
    return ordered(l, unordered(matrix, shape, bits), orders);
}

/* The ISA leaves these layouts open. They are Ampere's and Hopper's, which much code relies on. */
kb_fragment kb_wmma_fragment(kb_lowering *l, kb_matrix matrix, kb_shape shape, kb_ptx_type type)
{
    static const char *const sums[] = {"", "rc", "rr", NULL}, *const lefts[] = {"",   "c",  "r",
                                                                                "rr", "rc", "rcr",
                                                                                NULL},
                             *const rights[] = {"", "c", "r", "rr", "cr", "rcr", NULL},
                             *const left_halves[] = {"c==", "rc=", "rcr", NULL},
                             *const right_halves[] = {"c==", "cr=", "rcr", NULL};
    unsigned size = shape.m * shape.n, bits = type.bits;
    bool is_half = type.kind == KB_PTX_FLOAT && bits == 16, is_whole = !kb_is_real(type);
    kb_fragment f = unordered(matrix, shape, bits);
    if (matrix == KB_MATRIX_SUM) {
        bool is_float = type.kind == KB_PTX_FLOAT && bits == 32,
             is_int = kb_is_signed(type) && bits == 32;
        kb_require(l, size == 256
                          ? is_float || (shape.k == 16 && (is_half || is_int))
                          : size == 64 && (shape.k == 4 ? bits == 64 : shape.k > 16 && is_int));
        f.is_transposed = shape.n == 32;
        return ordered(l, f, sums);
    }
    kb_require(l, size == 64 ? shape.k * bits == (is_whole ? 128 : 256) && bits != 8 && bits != 16
                  : shape.k == 8 ? type.kind == KB_PTX_TF32
                                 : bits == 8 || bits == 16);
    kb_require(l, size == 64 || size == 256);
    if (is_half) return ordered(l, f, matrix == KB_MATRIX_A ? left_halves : right_halves);
    return ordered(l, f, matrix == KB_MATRIX_A ? lefts : rights);
}

kb_cell kb_cell_of(const kb_fragment *f, unsigned lane, unsigned item)
{
    unsigned row = lane / 4, column = lane % 4 * f->run + item % f->run;
    unsigned rows = 8, columns = 4 * f->run, rest = item / f->run;
    for (const char *letter = f->order; *letter; letter++, rest /= 2) {
        if (*letter == 'r') row += rest % 2 * rows, rows *= 2;
        if (*letter == 'c') column += rest % 2 * columns, columns *= 2;
    }
    return f->is_transposed ? (kb_cell){column, row} : (kb_cell){row, column};
}

/* ---- Operands. */

static const kb_ptx_operand *vector_of(kb_lowering *l, size_t index, unsigned count)
{
    const kb_ptx_operand *vector = kb_operand(l, index);
    kb_require(l, (vector->kind == KB_OPERAND_VECTOR ? vector->count : 1) == count);
    return vector;
}

void kb_read_words(kb_lowering *l, size_t index, unsigned count, kb_ptx_type type, kb_reg *out)
{
    unsigned step = type.bits == 64 ? 2 : 1;
    const kb_ptx_operand *vector = vector_of(l, index, count / step);
    if (type.kind != KB_PTX_FLOAT || type.bits < 32) type = KB_B32;
    for (unsigned i = 0; i < count; i += step) {
        out[i] = kb_read(l, kb_item(l, vector, i / step), type);
        if (step == 1) continue;
        out[i + 1] = kb_extend(l, kb_shifted_right(l, out[i], 32), 32, false, false);
        out[i] = kb_extend(l, out[i], 32, false, false);
    }
}

KB_RARE(join, 2, u64, u32, u32, u32, (u64)b << 32 | a);

void kb_write_words(kb_lowering *l, unsigned count, kb_ptx_type type, const kb_reg *words)
{
    unsigned step = type.bits == 64 ? 2 : 1;
    const kb_ptx_operand *vector = vector_of(l, 0, count / step);
    for (unsigned i = 0; i < count; i += step) {
        kb_reg value = step == 1 ? words[i] : kb_apply(l, &join, words[i], words[i + 1], 0);
        kb_write(l, kb_item(l, vector, i / step), step == 1 ? KB_B32 : KB_B64, value);
    }
}

/* ---- Addresses. */

static kb_reg group_of_lane(kb_lowering *l)
{
    return kb_shifted_right(l, kb_special(l, "%laneid"), 2);
}

static kb_reg place_in_group(kb_lowering *l, unsigned factor)
{
    kb_reg place = kb_bitwise_and(l, kb_special(l, "%laneid"), kb_narrow(l, 3));
    return kb_multiply_add(l, place, kb_narrow(l, factor), 0);
}

static kb_reg as_offset(kb_lowering *l, const kb_access *access, kb_reg narrow)
{
    return kb_is_wide(l, access->address) ? kb_extend(l, narrow, 32, true, true) : narrow;
}

/* ---- wmma.load and wmma.store */

enum { MOST_WORDS = 8 };

typedef struct transfer {
    kb_fragment fragment;
    bool is_by_column;
    unsigned piece;   /* How many of a lane's items are adjacent in memory. */
    kb_access access; /* Of the lane's first item. */
    kb_reg pitch;     /* The bytes from one row in memory to the next, as an offset. */
} transfer;

static void aim_at_lane(kb_lowering *l, transfer *t, kb_reg stride)
{
    const kb_fragment *f = &t->fragment;
    bool is_along = t->is_by_column == f->is_transposed;
    kb_require(l, is_along || f->bits >= 8);
    t->piece = is_along ? f->run : 1;
    kb_reg line = is_along ? group_of_lane(l) : place_in_group(l, f->run);
    kb_reg within = is_along ? place_in_group(l, f->run * f->bits / 8)
                             : kb_multiply_add(l, group_of_lane(l), kb_narrow(l, f->bits / 8), 0);
    unsigned shift = (unsigned)__builtin_ctz(f->bits);
    t->pitch = as_offset(l, &t->access,
                         shift < 3 ? kb_shifted_right(l, stride, 3 - shift)
                                   : kb_shifted_left(l, stride, shift - 3));
    kb_reg start = kb_sum(l, t->access.address, as_offset(l, &t->access, within));
    t->access.address = kb_multiply_add(l, as_offset(l, &t->access, line), t->pitch, start);
}

static kb_access access_to(kb_lowering *l, const transfer *t, kb_cell cell)
{
    kb_access access = t->access;
    unsigned line = t->is_by_column ? cell.column : cell.row;
    access.offset += (t->is_by_column ? cell.row : cell.column) * t->fragment.bits / 8;
    if (line)
        access.address =
            kb_multiply_add(l, kb_is_wide(l, t->pitch) ? kb_wide(l, line) : kb_narrow(l, line),
                            t->pitch, access.address);
    return access;
}

static void load_fragment(kb_lowering *l, const transfer *t, kb_reg *words)
{
    const kb_fragment *f = &t->fragment;
    unsigned size = t->piece * f->bits / 8, count = f->rows * f->columns / KB_WARP;
    for (unsigned item = 0; item < count; item += t->piece) {
        kb_access access = access_to(l, t, kb_cell_of(f, 0, item));
        kb_reg *word = &words[item * f->bits / 32], part;
        unsigned shift = item * f->bits % 32;
        kb_load(l, access, size < 4 ? size : 4, (size + 3) / 4, shift ? &part : word);
        if (shift) *word = kb_bitwise_or(l, *word, kb_shifted_left(l, part, shift));
    }
    for (unsigned distinct = count * f->bits / 32, i = distinct; i < kb_words_in_lane(f); i++)
        words[i] = words[i - distinct];
}

static void store_fragment(kb_lowering *l, const transfer *t, const kb_reg *words)
{
    const kb_fragment *f = &t->fragment;
    unsigned size = t->piece * f->bits / 8;
    for (unsigned item = 0; item < kb_items_in_lane(f); item += t->piece) {
        const kb_reg *word = &words[item * f->bits / 32];
        kb_reg part = kb_half_at(l, *word, item * f->bits % 32 / 16);
        kb_store(l, access_to(l, t, kb_cell_of(f, 0, item)), size < 4 ? size : 4, (size + 3) / 4,
                 size < 4 ? &part : word);
    }
}

void kb_lower_wmma(kb_lowering *l)
{
    enum { LOAD, STORE, MMA };
    int action = kb_take_one(l, "load store mma");
    kb_require(l, action >= 0 && kb_take(l, "sync"));
    kb_take(l, "aligned");
    if (action == MMA) {
        kb_lower_wmma_product(l);
        return;
    }
    int matrix = kb_take_one(l, action == LOAD ? "a b c" : "d"), layout = kb_take_one(l, "row col");
    size_t count = kb_instruction(l)->operands.count;
    kb_require(l, matrix >= 0 && layout >= 0 && count <= 3);
    kb_shape shape = kb_take_shape(l);
    kb_ptx_type type = kb_take_item_type(l);
    transfer t = {
        kb_wmma_fragment(l, action == LOAD ? (kb_matrix)matrix : KB_MATRIX_SUM, shape, type),
        layout};
    t.access = kb_take_access(l, kb_operand(l, action == LOAD));
    aim_at_lane(l, &t,
                count == 3 ? kb_input(l, 2, KB_B32)
                           : kb_narrow(l, layout ? t.fragment.rows : t.fragment.columns));
    kb_reg words[MOST_WORDS] = {0};
    if (action == LOAD) {
        load_fragment(l, &t, words);
        kb_write_words(l, kb_words_in_lane(&t.fragment), type, words);
    } else {
        kb_read_words(l, 1, kb_words_in_lane(&t.fragment), type, words);
        store_fragment(l, &t, words);
    }
}

/* ---- ldmatrix, stmatrix and movmatrix, on matrices of 8 by 8 items of 16 bits. */

static void transpose(const void *form, const u32 (*in)[KB_WARP], u32 (*out)[KB_WARP])
{
    for (unsigned i = 0; i < *(const unsigned *)form; i++)
        for (unsigned lane = 0; lane < KB_WARP; lane++) {
            unsigned source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
            out[i][lane] = (in[i][source] >> shift & 0xffff) | in[i][source + 4] >> shift << 16;
        }
}

static void transpose_words(kb_lowering *l, unsigned count, kb_reg *words)
{
    kb_reg in[4];
    memcpy(in, words, count * sizeof *in);
    kb_warp_apply(l, transpose, KB_MAKE(kb_lowering_arena(l), unsigned, count), in, count, words,
                  count);
}

static void take_square(kb_lowering *l)
{
    kb_require(l, kb_take(l, "sync") && kb_take(l, "aligned") && kb_take(l, "m8n8"));
    kb_take_type_in(l, "b16");
    kb_require_inputs(l, 1);
}

void kb_lower_movmatrix(kb_lowering *l)
{
    take_square(l);
    kb_require(l, kb_take(l, "trans"));
    kb_reg word = kb_input(l, 1, KB_B32);
    transpose_words(l, 1, &word);
    kb_output(l, KB_B32, word);
}

/* Lane 8i + r gives the address of row r of matrix i. The lanes of group r then move that row. */
static kb_access access_to_row(kb_lowering *l, kb_access access, unsigned matrix)
{
    kb_reg giver = kb_sum(l, group_of_lane(l), kb_narrow(l, 8 * matrix)), row = access.address;
    if (kb_is_wide(l, row)) {
        kb_reg low = kb_shuffle(l, kb_extend(l, row, 32, false, false), giver);
        kb_reg high =
            kb_shuffle(l, kb_extend(l, kb_shifted_right(l, row, 32), 32, false, false), giver);
        row = kb_apply(l, &join, low, high, 0);
    } else {
        row = kb_shuffle(l, row, giver);
    }
    access.address = kb_sum(l, row, as_offset(l, &access, place_in_group(l, 4)));
    return access;
}

void kb_lower_matrix_rows(kb_lowering *l)
{
    take_square(l);
    bool loads = kb_is(l, "ldmatrix"), transposes = kb_take(l, "trans");
    int size = kb_take_one(l, "x1 x2 x4");
    kb_require(l, size >= 0);
    unsigned count = 1u << size;
    kb_access access = kb_take_access(l, kb_operand(l, loads));
    kb_reg words[4];
    if (loads) {
        for (unsigned i = 0; i < count; i++)
            kb_load(l, access_to_row(l, access, i), 4, 1, &words[i]);
        if (transposes) transpose_words(l, count, words);
        kb_write_words(l, count, KB_B32, words);
    } else {
        kb_read_words(l, 1, count, KB_B32, words);
        if (transposes) transpose_words(l, count, words);
        for (unsigned i = 0; i < count; i++)
            kb_store(l, access_to_row(l, access, i), 4, 1, &words[i]);
    }
}
