/* NVRTC before 12.3 declares __dp4a and __dp2a, and does not define them. */
#define __KB_DOT(name, instruction, T, A, B)                                          \
    inline __device__ T name(A a, B b, T c)                                           \
    {                                                                                 \
        asm(instruction " %0, %1, %2, %0;" : "+r"(c) : "r"(*(T *)&a), "r"(*(T *)&b)); \
        return c;                                                                     \
    }
#define __KB_DOTS(name, instruction, Vector)                             \
    __KB_DOT(name, instruction ".s32.s32", int, int, int)                \
    __KB_DOT(name, instruction ".s32.s32", int, Vector, char4)           \
    __KB_DOT(name, instruction ".u32.u32", unsigned, unsigned, unsigned) \
    __KB_DOT(name, instruction ".u32.u32", unsigned, u##Vector, uchar4)

__KB_DOTS(__dp4a, "dp4a", char4)
__KB_DOTS(__dp2a_lo, "dp2a.lo", short2)
__KB_DOTS(__dp2a_hi, "dp2a.hi", short2)
