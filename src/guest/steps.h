/* The steps into which src/aten divides tensor operations, and the code for one work item of each.
 *
 * The core loops over the items for host memory, and pytorch/kb_steps.cu gives each a GPU thread.
 * Items share nothing and never wait, so an operation such as a sum takes several steps.
 *
 * An item is a position in `sizes`, which selects an element or a line in each operand, and a part
 * of that line. Stored bundles depend on these layouts and numbers: only append to them. */
#pragma once

#include "step_numbers.h"

enum { KB_STEP_AXES = 12 };
enum { KB_STEP_OUT, KB_STEP_A, KB_STEP_B, KB_STEP_C, KB_STEP_PLACES, KB_STEP_OPERANDS };

typedef enum kb_step_kind {
    KB_STEP_MAP,     /* out = function(a, b, c) */
    KB_STEP_GATHER,  /* out = a[b] */
    KB_STEP_SCATTER, /* out[b] = a. For KB_STEP_ADD it is +=, on a Long or a Double. */
    /* In the rest, each operand's last axis is its line. */
    KB_STEP_RAMP,   /* out[part] = a + b * part */
    KB_STEP_REDUCE, /* out[part] = function over `span` of a's elements, `width` apart */
    KB_STEP_SCAN,   /* out = the running results over the part's `span`, starting at b[part - 1] */
    KB_STEP_MERGE,  /* Merges sorted runs of `width` keys in a, and their places in b. */
    KB_STEP_DOT,    /* out = the sum of a * b */
    KB_STEP_KIND_COUNT
} kb_step_kind;

typedef struct kb_step_operand {
    char *data; /* If it is NULL, every element is `constant`. */
    kb_step_number constant;
    int32_t dtype, item_size;
    int64_t along, strides[KB_STEP_AXES]; /* In bytes. `along` is the stride within a line. */
} kb_step_operand;

typedef struct kb_step_work {
    int32_t kind, function, dtype; /* `dtype` is the kind of number to compute with. */
    int32_t ndim;
    int64_t sizes[KB_STEP_AXES]; /* Innermost first. */
    int64_t lines, parts;        /* There are lines * parts items. */
    int64_t length, span, width; /* `length` is that of a's line. */
    int32_t are_parts_inner;     /* Whether neighbouring items share their line, or their part. */
    int32_t allows_negative;     /* For KB_STEP_OFFSET: a negative index counts from the end. */
    int32_t *failed;             /* Unless it is NULL, an item that fails sets it to 1. */
    kb_step_operand operands[KB_STEP_OPERANDS];
} kb_step_work;

typedef struct kb_step_item {
    int64_t part, offsets[KB_STEP_OPERANDS];
} kb_step_item;

/* Returns `*value % divisor`, and divides `*value`. A GPU is far quicker at this in 32 bits. */
KB_STEP_INLINE int64_t kb_step_divide(int64_t *value, int64_t divisor)
{
    int64_t before = *value;
    *value = (before | divisor) >> 32 ? before / divisor : (uint32_t)before / (uint32_t)divisor;
    return before - *value * divisor;
}

KB_STEP_INLINE kb_step_item kb_step_locate(const kb_step_work *work, int64_t number)
{
    kb_step_item item = {0, {0}};
    if (work->parts > 1) {
        int64_t inner = kb_step_divide(&number, work->are_parts_inner ? work->parts : work->lines);
        item.part = work->are_parts_inner ? inner : number;
        if (!work->are_parts_inner) number = inner;
    }
    for (int axis = 0; axis < work->ndim; axis++) {
        int64_t index = axis + 1 < work->ndim ? kb_step_divide(&number, work->sizes[axis]) : number;
        for (int i = 0; i < KB_STEP_OPERANDS; i++)
            item.offsets[i] += index * work->operands[i].strides[axis];
    }
    return item;
}

/* These reach element `k` of an operand's line, given `work` and `item`. */
#define KB_HAS(name) (work->operands[KB_STEP_##name].data != NULL)
#define KB_AT(name, k)                                                     \
    (work->operands[KB_STEP_##name].data + item->offsets[KB_STEP_##name] + \
     (k) * work->operands[KB_STEP_##name].along)
#define KB_LONG(name, k) (*(int64_t *)KB_AT(name, k))
#define KB_DTYPE(name) (same < 0 ? work->operands[KB_STEP_##name].dtype : same)
#define KB_GET(name, k)                                          \
    (KB_HAS(name) ? kb_step_load(KB_AT(name, k), KB_DTYPE(name)) \
                  : work->operands[KB_STEP_##name].constant)
#define KB_PUT(k, value) kb_step_store(KB_AT(OUT, k), KB_DTYPE(OUT), value)

/* `function` is the work's. `same` is the dtype of the work and all its operands, or -1 if unknown.
 * They are parameters so that the core can make fast loops for constant ones. Returns false for a
 * division of integers by zero, or an index that is not in [0, length). */
KB_STEP_INLINE bool kb_step_map(const kb_step_work *work, const kb_step_item *item, int function,
                                int same)
{
    int dtype = same < 0 ? work->dtype : same;
    kb_step_number a = KB_GET(A, 0), b = KB_GET(B, 0), c = KB_GET(C, 0);
    bool is_valid = true;
    if (function == KB_STEP_OFFSET) {
        if (b.i < 0 && work->allows_negative) b.i += work->length;
        is_valid = b.i >= 0 && b.i < work->length;
    } else if (function >= KB_STEP_DIV && function <= KB_STEP_FMOD && kb_step_is_whole(dtype)) {
        is_valid = b.i != 0;
    }
    KB_PUT(0, is_valid ? kb_step_apply(function, dtype, a, b, c) : kb_step_whole(0));
    return is_valid;
}

KB_STEP_INLINE void kb_step_move(char *to, const char *from, int size)
{
    switch (size) { /* One store for each element, since two items may scatter to one place. */
    case 1: *to = *from; break;
    case 2: *(int16_t *)to = *(const int16_t *)from; break;
    case 4: *(int32_t *)to = *(const int32_t *)from; break;
    case 16: ((int64_t *)to)[1] = ((const int64_t *)from)[1]; KB_STEP_FALLS;
    default: *(int64_t *)to = *(const int64_t *)from;
    }
}

KB_STEP_INLINE void kb_step_scatter(const kb_step_work *work, const kb_step_item *item)
{
    char *to = KB_AT(OUT, KB_LONG(B, 0));
    const char *from = KB_AT(A, 0);
    if (work->function != KB_STEP_ADD) kb_step_move(to, from, work->operands[KB_STEP_A].item_size);
#ifdef __CUDACC__
    else if (work->dtype == KB_GUEST_Double)
        atomicAdd((double *)to, *(const double *)from);
    else
        atomicAdd((unsigned long long *)to, *(const unsigned long long *)from);
#else /* The core scatters on one thread. */
    else if (work->dtype == KB_GUEST_Double)
        *(double *)to += *(const double *)from;
    else
        *(uint64_t *)to += *(const uint64_t *)from;
#endif
}

/* Returns a + b, or a * b for KB_STEP_MUL. */
KB_STEP_INLINE kb_step_number kb_step_combine(int function, int dtype, kb_step_number a,
                                              kb_step_number b)
{
    if (function == KB_STEP_MUL) return kb_step_apply(KB_STEP_MUL, dtype, a, b, b);
    return kb_step_apply(KB_STEP_ADD, dtype, a, b, kb_step_whole(1));
}

/* `width` neighbouring parts share a block of span * width elements, so that neighbouring threads
 * read neighbouring memory. For a maximum or minimum, `places` may ask where the first one is, and
 * then b may hold the places that an earlier step found. */
KB_STEP_INLINE void kb_step_reduce(const kb_step_work *work, const kb_step_item *item, int function,
                                   int same)
{
    int dtype = same < 0 ? work->dtype : same;
    int64_t block = item->part, lane = kb_step_divide(&block, work->width);
    int64_t k = block * work->width * work->span + lane, end = k + work->width * work->span;
    int64_t place = KB_HAS(B) ? KB_LONG(B, k) : k;
    kb_step_number best = KB_GET(A, k);
    if (end > work->length) end = work->length;
    while ((k += work->width) < end) {
        kb_step_number x = KB_GET(A, k);
        if (function != KB_STEP_MAX && function != KB_STEP_MIN) {
            best = kb_step_combine(function, dtype, best, x);
            continue;
        }
        int order = kb_step_is_whole(dtype) ? (x.i > best.i) - (x.i < best.i)
                                            : (x.re > best.re) - (x.re < best.re);
        if (function == KB_STEP_MIN) order = -order;
        if (x.re != x.re || best.re != best.re) order = (x.re != x.re) - (best.re != best.re);
        int64_t own = KB_HAS(B) ? KB_LONG(B, k) : k;
        if (order > 0 || (!order && own < place)) best = x, place = own;
    }
    kb_step_store(KB_AT(OUT, item->part), work->operands[KB_STEP_OUT].dtype, best);
    if (KB_HAS(PLACES)) KB_LONG(PLACES, item->part) = place;
}

KB_STEP_INLINE void kb_step_scan(const kb_step_work *work, const kb_step_item *item)
{
    const int same = -1;
    int64_t k = item->part * work->span, end = k + work->span;
    kb_step_number total = kb_step_whole(work->function == KB_STEP_MUL);
    if (item->part) total = KB_GET(B, item->part - 1);
    for (; k < end && k < work->length; k++) {
        total = kb_step_combine(work->function, work->dtype, total, KB_GET(A, k));
        KB_PUT(k, total);
    }
}

/* Writes `span` keys of the merged run, where `span` divides 2 * width. A binary search finds how
 * many of the keys before them come from the left run. Equal keys keep their order. */
KB_STEP_INLINE void kb_step_merge(const kb_step_work *work, const kb_step_item *item)
{
    int64_t k = item->part * work->span, length = work->length, width = work->width;
    int64_t start = k & -(2 * width), middle = start + width < length ? start + width : length;
    int64_t end = middle + width < length ? middle + width : length;
    int64_t left = k - (end - middle) > start ? k - (end - middle) : start;
    for (int64_t high = k < middle ? k : middle; left < high;) {
        int64_t probe = (left + high) >> 1;
        if (KB_LONG(A, probe) <= KB_LONG(A, middle + k - probe - 1))
            left = probe + 1;
        else
            high = probe;
    }
    int64_t right = middle + k - left;
    for (int64_t stop = k + work->span < end ? k + work->span : end; k < stop; k++) {
        bool is_left = right == end || (left < middle && KB_LONG(A, left) <= KB_LONG(A, right));
        int64_t from = is_left ? left++ : right++;
        KB_LONG(OUT, k) = KB_LONG(A, from);
        KB_LONG(PLACES, k) = KB_HAS(B) ? KB_LONG(B, from) : from;
    }
}

KB_STEP_INLINE void kb_step_dot(const kb_step_work *work, const kb_step_item *item)
{
    const int same = -1;
    kb_step_number total = kb_step_whole(0);
    if (work->dtype == KB_GUEST_Float) {
        for (int64_t k = 0; k < work->length;) { /* Many GPUs are slow with doubles. */
            float some = 0;
            for (int64_t end = k + 64 < work->length ? k + 64 : work->length; k < end; k++)
                some += *(const float *)KB_AT(A, k) * *(const float *)KB_AT(B, k);
            total.re += some;
        }
    } else {
        for (int64_t k = 0; k < work->length; k++)
            total = kb_step_apply(KB_STEP_ADD, work->dtype, total, KB_GET(A, k), KB_GET(B, k));
    }
    KB_PUT(0, total);
}

/* Does one item of any work. Returns false if it failed. */
KB_STEP_INLINE bool kb_step_do(const kb_step_work *work, const kb_step_item *item)
{
    const int same = -1;
    switch (work->kind) {
    case KB_STEP_MAP: return kb_step_map(work, item, work->function, same);
    case KB_STEP_GATHER:
        kb_step_move(KB_AT(OUT, 0), KB_AT(A, KB_LONG(B, 0)), work->operands[KB_STEP_A].item_size);
        break;
    case KB_STEP_SCATTER: kb_step_scatter(work, item); break;
    case KB_STEP_RAMP:
        KB_PUT(item->part,
               kb_step_apply(KB_STEP_ADD, work->dtype, work->operands[KB_STEP_A].constant,
                             work->operands[KB_STEP_B].constant, kb_step_whole(item->part)));
        break;
    case KB_STEP_REDUCE: kb_step_reduce(work, item, work->function, same); break;
    case KB_STEP_SCAN: kb_step_scan(work, item); break;
    case KB_STEP_MERGE: kb_step_merge(work, item); break;
    default: kb_step_dot(work, item);
    }
    return true;
}

#undef KB_HAS
#undef KB_AT
#undef KB_LONG
#undef KB_DTYPE
#undef KB_GET
#undef KB_PUT
