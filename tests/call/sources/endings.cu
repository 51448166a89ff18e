// Host functions that would end the process.
#include <exception>
#include <stdexcept>
#include <stdlib.h>
#include <string.h>

struct Thrower {
    ~Thrower() noexcept(false) { throw std::runtime_error("second"); }
};

__global__ void increment(int *x) { ++*x; }

void exits_at_once() { _Exit(3); }
void exits_quickly() { quick_exit(4); }
void terminates() { std::terminate(); }

void throws_while_unwinding()
{
    Thrower thrower;
    throw std::runtime_error("first");
}

int exceptions_under_way() { return std::uncaught_exceptions() + !!std::current_exception(); }

int divides(int by) { return 42 / by; }
void traps() { __builtin_trap(); }

int has_a_large_array(int i)
{
    volatile char all[1 << 30];
    all[i] = 1;
    return all[i];
}

int recurses(int depth)
{
    volatile int kept[100];
    kept[0] = depth;
    return depth < 0 ? 0 : recurses(depth + 1) + kept[0];
}

// These functions launch a kernel, and then read an array on the host.
void reads(int *x, const int *from)
{
    increment<<<1, 1>>>(x);
    if (*(const volatile int *)from == -1) abort();
}

void copies(int *x, const int *from, int count)
{
    static int copy[1024];
    increment<<<1, 1>>>(x);
    memcpy(copy, from, count * sizeof *from);
    if (copy[0] == -1) abort();
}

void reads_if(int *x, const int *from, int does)
{
    if (does)
        reads(x, from);
    else
        increment<<<1, 1>>>(x);
}

static int made_unless(int way)
{
    if (way == 1) exit(2);
    if (way == 2) throw "thrown";
    return way == 3 ? *(volatile int *)8 : 7;
}

int initializes_once(int way)
{
    static int value = made_unless(way);
    return value;
}

void waits(int *steps)
{
    __atomic_store_n(steps, 1, __ATOMIC_SEQ_CST);
    while (!__atomic_load_n(steps + 1, __ATOMIC_SEQ_CST)) {
    }
}
