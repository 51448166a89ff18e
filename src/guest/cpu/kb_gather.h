/* A warp's values of any size, for collectives. One wait a word serves where a tree of shuffles
 * needs five; each lane then works through the tree alone. */
#ifndef KB_GATHER_H
#define KB_GATHER_H

#include "cuda_runtime.h"

namespace __kb
{

/* Room for values that may have no default constructor. */
template <class Value, unsigned count = 1> struct Raw {
    alignas(Value) unsigned char bytes[count][sizeof(Value)];

    Value &operator[](unsigned index) { return *reinterpret_cast<Value *>(bytes[index]); }
    void put(unsigned index, const Value &value) { new (bytes[index]) Value(value); }
};

/* The values of the lanes of `mask`, in order from index 0. As in a shuffle, a lane that has ended
 * gives zeros. */
template <class Value> struct Gathered : Raw<Value, warpSize> {
    unsigned live;

    Gathered(unsigned mask, const Value &value)
    {
        for (size_t at = 0; at < sizeof value; at += 8) {
            size_t size = sizeof value - at < 8 ? sizeof value - at : 8;
            unsigned long long word = 0;
            memcpy(&word, reinterpret_cast<const char *>(&value) + at, size);
            Offers offers(mask, word);
            live = offers.live;
            for (unsigned rest = mask, index = 0; rest; rest &= rest - 1, index++) {
                word = offers[__builtin_ctz(rest)];
                memcpy(this->bytes[index] + at, &word, size);
            }
        }
    }
};

template <class Value> Value shuffle_any(unsigned mask, Value value, unsigned source)
{
    unsigned long long words[(sizeof value + 7) / 8] = {};
    memcpy(words, &value, sizeof value);
    for (auto &word : words) word = shuffle(mask, word, source);
    memcpy(static_cast<void *>(&value), words, sizeof value);
    return value;
}

/* Combines `count` values in order, neighbours first, and overwrites them. */
template <class Value, class Operation>
Value fold_up(Value *values, int count, Operation &operation)
{
    for (int step = 1; step < count; step *= 2)
        for (int i = 0; i + step < count; i += 2 * step)
            values[i] = operation(values[i], values[i + step]);
    return values[0];
}

/* The same, pairing from the last value back: what a scan by shuffles gives that value's lane. */
template <class Value, class Operation>
Value fold_down(Value *values, int count, Operation &operation)
{
    for (int step = 1; step < count; step *= 2)
        for (int i = count - 1; i >= step; i -= 2 * step)
            values[i] = operation(values[i - step], values[i]);
    return values[count - 1];
}

} // namespace __kb

#endif
