/* CUDA's vector types and dim3. Names, members, sizes and alignments are CUDA's, so that a
 * signature reads the same on both back ends. */
#ifndef __VECTOR_TYPES_H__
#define __VECTOR_TYPES_H__

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

#define KB_VECTOR4(Name, Element, alignment) \
    struct __align__(alignment) Name {       \
        Element x, y, z, w;                  \
    };                                       \
    constexpr Name make_##Name(Element x, Element y, Element z, Element w) { return {x, y, z, w}; }

#define KB_VECTORS(stem, Element)                                                           \
    struct stem##1 { Element x; };                                                          \
    struct __align__(2 * sizeof(Element)) stem##2 { Element x, y; };                        \
    struct stem##3 { Element x, y, z; };                                                    \
    constexpr stem##1 make_##stem##1(Element x) { return {x}; }                             \
    constexpr stem##2 make_##stem##2(Element x, Element y) { return {x, y}; }               \
    constexpr stem##3 make_##stem##3(Element x, Element y, Element z) { return {x, y, z}; } \
    KB_VECTOR4(stem##4, Element, sizeof(Element) < 4 ? 4 * sizeof(Element) : 16)

#define KB_WIDE_VECTORS(stem, Element)     \
    KB_VECTORS(stem, Element)              \
    KB_VECTOR4(stem##4##_16a, Element, 16) \
    KB_VECTOR4(stem##4##_32a, Element, 32)

KB_VECTORS(char, signed char)
KB_VECTORS(uchar, unsigned char)
KB_VECTORS(short, short)
KB_VECTORS(ushort, unsigned short)
KB_VECTORS(int, int)
KB_VECTORS(uint, unsigned)
KB_VECTORS(float, float)
KB_WIDE_VECTORS(long, long)
KB_WIDE_VECTORS(ulong, unsigned long)
KB_WIDE_VECTORS(longlong, long long)
KB_WIDE_VECTORS(ulonglong, unsigned long long)
KB_WIDE_VECTORS(double, double)

#undef KB_VECTOR4
#undef KB_VECTORS
#undef KB_WIDE_VECTORS

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1) noexcept : x(vx), y(vy), z(vz)
    {
    }
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

#endif
