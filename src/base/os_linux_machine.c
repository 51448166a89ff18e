/* Processor features, clocks, memory and the locale. */
#include <locale.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

double kb_os_parse_double(const char *text, char **out_end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* The C library has this one ready. */
    double number = strtod_l(text, out_end, plain);
    freelocale(plain);
    return number;
}

uint64_t kb_os_processor_features(void)
{
    uint64_t capabilities[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    kb_hash hash = kb_hash_bytes(capabilities, sizeof capabilities);
#ifdef __x86_64__
    static const unsigned leaves[][2] = {{1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
    for (size_t i = 0; i < KB_COUNT(leaves); i++) {
        unsigned r[4] = {0};
        __get_cpuid_count(leaves[i][0], leaves[i][1], &r[0], &r[1], &r[2], &r[3]);
        if (leaves[i][0] == 1) r[1] = 0; /* EBX differs from one processor core to the next. */
        kb_hash_add(&hash, r, sizeof r);
    }
#endif
    return hash.low;
}

bool kb_os_has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

static int64_t time_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t kb_os_now_ns(void) { return time_on(CLOCK_REALTIME); }

int64_t kb_os_steady_ns(void) { return time_on(CLOCK_MONOTONIC); }

int64_t kb_os_thread_ns(void) { return time_on(CLOCK_THREAD_CPUTIME_ID); }

void kb_os_sleep(int64_t nanoseconds)
{
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

size_t kb_os_memory_size(void) { return (size_t)get_phys_pages() * (size_t)getpagesize(); }

size_t kb_os_memory_left(void)
{
    static const char label[] = "MemAvailable:"; /* Includes the file cache that can be dropped. */
    char text[512] = "";
    FILE *file = fopen("/proc/meminfo", "re");
    size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
    if (file) fclose(file);
    const char *line = size ? strstr(text, label) : NULL;
    return line ? strtoull(line + strlen(label), NULL, 10) << 10 : kb_os_memory_size();
}

void *kb_os_reserve(size_t size, bool is_dense)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, size, is_dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memory;
}

void kb_os_trim_heap(void) { malloc_trim(0); }

void kb_os_unreserve(void *memory, size_t size)
{
    if (memory) munmap(memory, size);
}

void kb_os_forbid(void *memory, size_t size) { mprotect(memory, size, PROT_NONE); }

bool kb_os_forbid_freely(void *memory, size_t size)
{
    enum { GUARD_INSTALL = 102 }; /* Since Linux 6.13. */
    return !madvise(memory, size, GUARD_INSTALL);
}

static struct {
    kb_os_mutex mutex;
    int savers; /* The saves in progress. The first stores LC_NUMERIC; the last restores it. */
    char numeric[256];
} locales;

void *kb_os_save_locale(void)
{
    kb_os_lock(&locales.mutex);
    if (!locales.savers++)
        snprintf(locales.numeric, sizeof locales.numeric, "%s", setlocale(LC_NUMERIC, NULL));
    kb_os_unlock(&locales.mutex);
    return uselocale(NULL);
}

void kb_os_restore_locale(void *saved)
{
    uselocale(saved);
    kb_os_lock(&locales.mutex);
    if (!--locales.savers && !strcmp(setlocale(LC_NUMERIC, NULL), "C") &&
        strcmp(locales.numeric, "C") != 0)
        setlocale(LC_NUMERIC, locales.numeric);
    kb_os_unlock(&locales.mutex);
}
