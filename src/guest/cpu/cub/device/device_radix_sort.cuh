/* cub::DeviceRadixSort for numbers, on the calling thread: a stable pass for each byte of the keys.
 */
#ifndef KB_CUB_DEVICE_RADIX_SORT_CUH
#define KB_CUB_DEVICE_RADIX_SORT_CUH

#include "../../cuda_bf16.h"
#include "../util_device.cuh"

namespace cub
{

struct DeviceRadixSort {
#define KB_BITS int first_bit = 0, int end_bit = 8 * sizeof(Key), cudaStream_t = nullptr
#define KB_SORTS(Keys, Pairs, descending)                                                         \
    template <class Key, class Value, class Count>                                                \
    static cudaError_t Pairs(void *room, size_t &room_size, const Key *keys, Key *out_keys,       \
                             const Value *values, Value *out_values, Count count, KB_BITS)        \
    {                                                                                             \
        return sort<descending>(room, room_size, keys, out_keys, values, out_values, count,       \
                                first_bit, end_bit);                                              \
    }                                                                                             \
    template <class Key, class Count>                                                             \
    static cudaError_t Keys(void *room, size_t &room_size, const Key *keys, Key *out_keys,        \
                            Count count, KB_BITS)                                                 \
    {                                                                                             \
        return sort<descending, Key, NullType>(room, room_size, keys, out_keys, nullptr, nullptr, \
                                               count, first_bit, end_bit);                        \
    }                                                                                             \
    template <class Key, class Value, class Count>                                                \
    static cudaError_t Pairs(void *room, size_t &room_size, DoubleBuffer<Key> &keys,              \
                             DoubleBuffer<Value> &values, Count count, KB_BITS)                   \
    {                                                                                             \
        cudaError_t status =                                                                      \
            Pairs(room, room_size, keys.Current(), keys.Alternate(), values.Current(),            \
                  values.Alternate(), count, first_bit, end_bit);                                 \
        if (room && !status) keys.selector ^= 1, values.selector ^= 1;                            \
        return status;                                                                            \
    }                                                                                             \
    template <class Key, class Count>                                                             \
    static cudaError_t Keys(void *room, size_t &room_size, DoubleBuffer<Key> &keys, Count count,  \
                            KB_BITS)                                                              \
    {                                                                                             \
        cudaError_t status =                                                                      \
            Keys(room, room_size, keys.Current(), keys.Alternate(), count, first_bit, end_bit);   \
        if (room && !status) keys.selector ^= 1;                                                  \
        return status;                                                                            \
    }
    KB_SORTS(SortKeys, SortPairs, false)
    KB_SORTS(SortKeysDescending, SortPairsDescending, true)
#undef KB_SORTS
#undef KB_BITS

private:
    struct Entry {
        unsigned long long digits;
        size_t place;
    };

    /* Bits that rise with the key. The two zeros are equal. */
    template <class Key> static unsigned long long ordered(Key key)
    {
        static_assert(sizeof key <= 8, "the CPU back end sorts keys of up to 8 bytes");
        constexpr unsigned long long sign = 1ULL << (8 * sizeof key - 1);
        unsigned long long bits = 0;
        memcpy(&bits, &key, sizeof key);
        if (std::is_integral_v<Key>) return std::is_signed_v<Key> ? bits ^ sign : bits;
        static_assert(std::is_arithmetic_v<Key> || std::is_same_v<Key, __half> ||
                          std::is_same_v<Key, __nv_bfloat16>,
                      "a radix sort's keys are numbers");
        return bits > sign ? ~bits : bits | sign;
    }

    template <bool descending, class Key, class Value>
    static cudaError_t sort(void *room, size_t &room_size, const Key *keys, Key *out_keys,
                            const Value *values, Value *out_values, size_t count, int first_bit,
                            int end_bit)
    {
        auto work = [&] {
            Entry *from = (Entry *)((size_t(room) + alignof(Entry) - 1) & -alignof(Entry)),
                  *to = from + count;
            for (size_t i = 0; i < count; i++)
                from[i] = {descending ? ~ordered(keys[i]) : ordered(keys[i]), i};
            for (int bit = first_bit; bit < end_bit; bit += 8, std::swap(from, to)) {
                size_t starts[257] = {}, mask = (1 << CUB_MIN(end_bit - bit, 8)) - 1;
                for (size_t i = 0; i < count; i++) starts[(from[i].digits >> bit & mask) + 1]++;
                for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
                for (size_t i = 0; i < count; i++)
                    to[starts[from[i].digits >> bit & mask]++] = from[i];
            }
            for (size_t i = 0; i < count; i++) {
                out_keys[i] = keys[from[i].place];
                if (values) out_values[i] = values[from[i].place];
            }
        };
        return detail::with_room(room, room_size, work, (2 * count + 1) * sizeof(Entry));
    }
};

} // namespace cub

#endif
