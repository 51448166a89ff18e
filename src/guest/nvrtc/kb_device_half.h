/* Precedes a device half, after kb_nvrtc.h. The half was preprocessed with the system's headers, so
 * it has gcc's spelling of their macros. */
#include <stdint.h>

#define register
#define __extension__
#define __null 0L
#define __typeof__(...) std::remove_reference_t<decltype(__VA_ARGS__)>
#define __builtin_offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))
#define __builtin_FILE() __FILE__
#define __builtin_LINE() __LINE__
#define __builtin_trap __trap
#define __builtin_memcpy memcpy
#define __assert_fail(test, file, line, function) __assertfail(test, file, line, function, 1)

#if CUDART_VERSION >= 12060 /* Only this form is a constant expression. */
#define KB_FLOAT(bits) __builtin_bit_cast(float, bits)
#define KB_DOUBLE(bits) __builtin_bit_cast(double, bits)
#else
#define KB_FLOAT(bits) __int_as_float(bits)
#define KB_DOUBLE(bits) __longlong_as_double(bits)
#endif
#define __builtin_inff() KB_FLOAT(0x7f800000)
#define __builtin_huge_valf __builtin_inff
#define __builtin_inf() KB_DOUBLE(0x7ff0000000000000)
#define __builtin_huge_val __builtin_inf
#define __builtin_nanf(payload) KB_FLOAT(0x7fc00000 + 0 / (sizeof payload == 1))
#define __builtin_nan(payload) KB_DOUBLE(0x7ff8000000000000 + 0 / (sizeof payload == 1))

typedef long ssize_t, intmax_t;
typedef unsigned long uintmax_t;

#include <kb_std.h>
