/* Linked into watched libraries, in place of the runtimes of ThreadSanitizer and
 * UndefinedBehaviorSanitizer. The compiler calls these before each access to memory.
 *
 * A library is watched if it is checked, or if it uses volatile. Then only volatile accesses and
 * atomics reach the core. */
#include <cstdint>
#include <cstdlib>
#include <cstring>

#define KB_HOOKS
#include "kb_cpu.h"

#define SITE __builtin_return_address(0)

#ifdef KB_CHECKED
constexpr bool checked = true;
#else
constexpr bool checked = false;
#endif

static inline void plain(const void *address, size_t size, unsigned kind, const void *site)
{
    constexpr uintptr_t NEAR = 64 << 10; /* The callers' frames; no array lies so near a stack. */
    if (checked &&
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()) >
            NEAR)
        kb_guest_table->access(address, size, kind, site);
}

static void volatile_access(const void *address, size_t size, unsigned kind, const void *site)
{
    uint3 index = threadIdx;
    kb_guest_table->access(address, size, kind | KB_GUEST_VOLATILE, site);
    threadIdx = index;
}

static void notice(kb_guest_event event, const void *text = nullptr, long long number = 0,
                   const void *site = nullptr)
{
    kb_guest_table->notice(event, static_cast<const char *>(text), number, site);
}

static inline void aligned(const void *address, size_t size, unsigned kind, const void *site)
{
    uintptr_t mask = !checked ? 0 : size < 8 ? size - 1 : 7;
    auto excess = static_cast<long long>(reinterpret_cast<uintptr_t>(address) & mask);
    if (__builtin_expect(excess, 0))
        notice(KB_GUEST_MISALIGNED, "value", excess, site); /* In a kernel, it does not return. */
    else
        plain(address, size, kind, site);
}

static void atomic(const volatile void *address, size_t size, unsigned kind, int order,
                   const void *site)
{
    if ((kind & KB_GUEST_WRITE) && order >= __ATOMIC_RELEASE) notice(KB_GUEST_DEVICE_FENCE);
    kb_guest_table->access(const_cast<const void *>(address), size, kind | KB_GUEST_ATOMIC, site);
}

namespace __kb::watched
{

void enter(const kb_guest_row *row) { __kb::enter(row); }
unsigned converge(unsigned long long site) noexcept
{
    if (checked) notice(KB_GUEST_CONVERGE);
    return __kb::converge(site);
}

void poll(unsigned long long seen) noexcept { __kb::poll(seen); }

void barrier(int predicate) noexcept
{
    if (checked) notice(KB_GUEST_BARRIER, nullptr, 0, SITE);
    __kb::barrier(predicate);
}

const kb_guest_offers &exchange(unsigned mask, unsigned long long value) noexcept
{
    notice(KB_GUEST_EXCHANGE, nullptr, mask, SITE);
    return __kb::exchange(mask, value);
}

void end_body() noexcept
{
    if (checked) notice(KB_GUEST_BODY_END);
}

} // namespace __kb::watched

extern "C" {

void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void **address) { plain(address, sizeof *address, KB_GUEST_READ, SITE); }
void __tsan_vptr_update(void **address, void *)
{
    plain(address, sizeof *address, KB_GUEST_WRITE, SITE);
}

/* Both compilers call the first two only for what should be aligned, to at most 8 bytes. */
#define ACCESS(name, size, kind)                                                               \
    void __tsan_##name(void *address) { aligned(address, size, kind, SITE); }                  \
    void __tsan_volatile_##name(void *address) { volatile_access(address, size, kind, SITE); } \
    void __tsan_unaligned_##name(void *address) { plain(address, size, kind, SITE); }          \
    void __tsan_unaligned_volatile_##name(void *address)                                       \
    {                                                                                          \
        volatile_access(address, size, kind, SITE);                                            \
    }
#define ACCESSES(size) \
    ACCESS(read##size, size, KB_GUEST_READ) ACCESS(write##size, size, KB_GUEST_WRITE)
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

void __tsan_read_range(void *address, size_t size) { plain(address, size, KB_GUEST_READ, SITE); }
void __tsan_write_range(void *address, size_t size) { plain(address, size, KB_GUEST_WRITE, SITE); }

void __tsan_atomic_signal_fence(int) { notice(KB_GUEST_BLOCK_FENCE); }

void __tsan_atomic_thread_fence(int)
{
    notice(KB_GUEST_DEVICE_FENCE);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

#define CHANGE(bits, name, builtin, kind)                                                      \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *address, uint##bits##_t value, \
                                                int order)                                     \
    {                                                                                          \
        atomic(address, sizeof value, kind, order, SITE);                                      \
        return builtin(address, value, __ATOMIC_SEQ_CST);                                      \
    }
#define FETCH(bits, name) CHANGE(bits, name, __atomic_##name, KB_GUEST_READ | KB_GUEST_WRITE)
#define COMPARE(bits, strength)                                                                  \
    int __tsan_atomic##bits##_compare_exchange_##strength(                                       \
        uint##bits##_t *address, uint##bits##_t *expected, uint##bits##_t value, int order, int) \
    {                                                                                            \
        atomic(address, sizeof value, KB_GUEST_READ | KB_GUEST_WRITE, order, SITE);              \
        return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST,    \
                                           __ATOMIC_SEQ_CST);                                    \
    }
#define ATOMICS(bits)                                                                           \
    uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t *address, int order)         \
    {                                                                                           \
        atomic(address, sizeof *address, KB_GUEST_READ, order, SITE);                           \
        return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                      \
    }                                                                                           \
    void __tsan_atomic##bits##_store(uint##bits##_t *address, uint##bits##_t value, int order)  \
    {                                                                                           \
        atomic(address, sizeof value, KB_GUEST_WRITE, order, SITE);                             \
        __atomic_store_n(address, value, __ATOMIC_SEQ_CST);                                     \
    }                                                                                           \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                  \
        uint##bits##_t *address, uint##bits##_t expected, uint##bits##_t value, int order, int) \
    {                                                                                           \
        atomic(address, sizeof value, KB_GUEST_READ | KB_GUEST_WRITE, order, SITE);             \
        return __sync_val_compare_and_swap(address, expected, value);                           \
    }                                                                                           \
    CHANGE(bits, exchange, __atomic_exchange_n, KB_GUEST_WRITE)                                 \
    FETCH(bits, fetch_add)                                                                      \
    FETCH(bits, fetch_sub)                                                                      \
    FETCH(bits, fetch_and)                                                                      \
    FETCH(bits, fetch_or)                                                                       \
    FETCH(bits, fetch_xor)                                                                      \
    FETCH(bits, fetch_nand)                                                                     \
    COMPARE(bits, strong)                                                                       \
    COMPARE(bits, weak)
ATOMICS(8)
ATOMICS(16)
ATOMICS(32)
ATOMICS(64)

/* The linker sends calls of the C library's functions to __wrap_*; clang 16 calls __tsan_*. */
#define COPY(name)                                        \
    void *name(void *to, const void *from, size_t size)   \
    {                                                     \
        if (size) plain(from, size, KB_GUEST_READ, SITE); \
        if (size) plain(to, size, KB_GUEST_WRITE, SITE);  \
        return __real_memmove(to, from, size);            \
    }
#define FILL(name)                                       \
    void *name(void *to, int byte, size_t size)          \
    {                                                    \
        if (size) plain(to, size, KB_GUEST_WRITE, SITE); \
        return __real_memset(to, byte, size);            \
    }
#define ALLOCATE(name)                                                    \
    void *__real_##name(size_t size);                                     \
    void *__wrap_##name(size_t size)                                      \
    {                                                                     \
        void *memory = __real_##name(size);                               \
        notice(KB_GUEST_ALLOCATED, memory, static_cast<long long>(size)); \
        return memory;                                                    \
    }
#define RELEASE(name)                              \
    void __real_##name(void *memory, size_t size); \
    void __wrap_##name(void *memory, size_t size)  \
    {                                              \
        notice(KB_GUEST_FREED, memory);            \
        __real_##name(memory, size);               \
    }

#ifdef KB_CHECKED
void *__real_memmove(void *to, const void *from, size_t size);
void *__real_memset(void *to, int byte, size_t size);
COPY(__wrap_memcpy)
COPY(__wrap_memmove)
FILL(__wrap_memset)
ALLOCATE(malloc)
ALLOCATE(_Znwm) /* new, new[], delete and delete[]. Half of these ignore the size. */
ALLOCATE(_Znam)
RELEASE(free)
RELEASE(_ZdlPv)
RELEASE(_ZdlPvm)
RELEASE(_ZdaPv)
RELEASE(_ZdaPvm)
#else
#define __real_memmove memmove
#define __real_memset memset
#endif
COPY(__tsan_memcpy)
COPY(__tsan_memmove)
FILL(__tsan_memset)

/* The compilers' descriptions of a type, and of what was checked. */
struct Type {
    uint16_t kind, info; /* An integer's info is twice the log of its bits, plus 1 if signed. */
    char name[1];
};

struct Place {
    const char *file;
    uint32_t line, column;
};

struct Indexing {
    Place place;
    const Type *array, *index;
};

struct Use {
    Place place;
    const Type *type;
    unsigned char log_alignment, how;
};

void __ubsan_handle_out_of_bounds(const Indexing *what, uintptr_t index)
{
    unsigned bits = 1U << (what->index->info >> 1), spare = bits < 64 ? 64 - bits : 0;
    long long number = static_cast<long long>(index);
    if (what->index->info & 1) number = static_cast<long long>(index << spare) >> spare;
    notice(KB_GUEST_BAD_INDEX, what->array->name, number, SITE);
}

void __ubsan_handle_type_mismatch_v1(const Use *what, uintptr_t address)
{
    constexpr unsigned char BINDS_REFERENCE = 2;
    uintptr_t excess = address & ((uintptr_t{1} << what->log_alignment) - 1);
    if (excess)
        notice(KB_GUEST_MISALIGNED, what->type->name, static_cast<long long>(excess), SITE);
    else if (address && what->how != BINDS_REFERENCE)
        notice(KB_GUEST_PAST_OBJECT, what->type->name, static_cast<long long>(address), SITE);
}
}
