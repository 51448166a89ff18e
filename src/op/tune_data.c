#include "op/tune_data.h"

#include <math.h>

#include "base/hash.h"
#include "call/number.h"

typedef struct numbers {
    kb_dtype dtype;
    char *data;
    size_t count, row; /* `row` is the length of the last axis. */
    uint64_t *seed;
} numbers;

/* Returns a random number in [0, 1). */
static double draw(const numbers *n)
{
    ++*n->seed;
    return (double)(kb_hash_bytes(n->seed, sizeof *n->seed).low >> 11) * 0x1p-53;
}

static kb_value load(const numbers *n, size_t index)
{
    return kb_number_load(n->dtype, n->data + index * n->dtype.bits / 8);
}

static void store(const numbers *n, size_t index, kb_value value)
{
    kb_error_free(kb_number_store(&value, n->dtype, 0, n->data + index * n->dtype.bits / 8));
}

/* Returns whether all rows ascend or all descend, with fewer than half the neighbours equal. */
static bool is_sorted(const numbers *n)
{
    size_t steps = 0, rises = 0, falls = 0;
    for (size_t i = 1; i < n->count && !(rises && falls); i++) {
        if (i % n->row == 0) continue;
        double step = load(n, i).as.f[0] - load(n, i - 1).as.f[0];
        steps++;
        rises += step > 0;
        falls += step < 0;
    }
    return !(rises && falls) && 2 * (rises + falls) > steps;
}

/* Randomizes sorted rows, since even spacing can hide a read of the wrong neighbour. Each number
 * moves less than halfway to the next, which keeps the order. The ends of a row do not move. */
static bool vary_sorted(const numbers *n)
{
    for (size_t i = 0; i < n->count; i++) {
        if (i % n->row == 0 || (i + 1) % n->row == 0) continue;
        double x = load(n, i).as.f[0], step = load(n, i + 1).as.f[0] - x;
        if (isfinite(step))
            store(n, i, (kb_value){KB_VALUE_FLOAT, .as.f = {x + step * draw(n) / 2}});
    }
    return true;
}

/* Shrinks each number by a random amount of up to half, and turns 0 into a number below 0.5. This
 * keeps a value in range if the kernel uses it as an index. */
static bool vary_floats(const numbers *n)
{
    if (is_sorted(n)) return vary_sorted(n);
    for (size_t i = 0; i < n->count; i++) {
        double x = load(n, i).as.f[0], share = (1 + draw(n)) / 2;
        store(n, i, (kb_value){KB_VALUE_FLOAT, .as.f = {x == 0 ? share - 0.5 : x * share}});
    }
    return true;
}

/* Refills an array of all c with numbers from 1 to c: valid indices or divisors, if c is one. */
static bool vary_constant_integers(const numbers *n)
{
    kb_value first = load(n, 0);
    bool is_bool = n->dtype.code == KB_DTYPE_BOOL;
    if (!is_bool && first.as.i < 2) return false;
    for (size_t i = 0; i < n->count; i++) {
        int64_t x = is_bool ? draw(n) < 0.5 : 1 + (int64_t)(draw(n) * (double)first.as.i);
        store(n, i, (kb_value){is_bool ? KB_VALUE_BOOL : KB_VALUE_INT, .as.i = x});
    }
    return true;
}

kb_randomized kb_randomize(const kb_tensor *tensor, size_t element_size, uint64_t *seed)
{
    size_t size = kb_tensor_size(tensor);
    numbers n = {tensor->dtype, tensor->data, kb_tensor_count(tensor),
                 tensor->ndim ? (size_t)tensor->shape[tensor->ndim - 1] : 1, seed};
    kb_randomized made = {.was_constant =
                              size > element_size &&
                              !memcmp(n.data, n.data + element_size, size - element_size)};
    if (!size || n.dtype.code == KB_DTYPE_RECORD) return made;
    if (n.dtype.code == KB_DTYPE_COMPLEX) {
        n.dtype = kb_dtype_part(n.dtype);
        n.count *= 2;
        n.row = 1;
    }
    if (n.dtype.code != KB_DTYPE_BOOL && !kb_dtype_is_integer(n.dtype))
        made.is_changed = vary_floats(&n);
    else if (made.was_constant && element_size == kb_tensor_item_size(tensor))
        made.is_changed = vary_constant_integers(&n);
    return made;
}
