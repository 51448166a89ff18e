// C++ constructs where a wrong signature or a wrong call would go unnoticed.
#include <type_traits>
#include <utility>
#include <vector>

struct Empty {};
struct Leading {
    Empty empty;
    float x;
};
struct Gap {
    Empty empty;
    double x;
};
struct Converting {
    int a;
    Converting() = default;
    Converting(const Converting &, int) {}
};
double odd_structs(Leading a, Gap b, Converting c, float d, int e)
{
    return a.x + b.x + c.a + d + e;
}

int by_const(const float *, int k = 1);
int by_const(float *, int k = 2);
int by_const(const float *, int k) { return k; }
int by_const(float *, int k) { return k; }

// clang-format off
int width(int) { return 4; } int width(long) { return 8; }
// clang-format on
int narrow(int) { return 1; }
int narrow(float) { return 2; }

enum Letter { P, Q };
struct Alias {
    static constexpr Letter P = Q;
};
long defaults(Letter letter = Alias::P, long wrapped = -0x80000000) { return letter + wrapped; }

struct Nested {
    struct Inner {
        int a = 3;
    } inner;
    int b;
};
int nested(Nested n) { return n.inner.a; }

union Bits {
    int i;
    bool b;
};
Bits same_bits(Bits bits) { return bits; }

struct Buffers {
    float *now, *next;
};
__global__ void advance(Buffers b) { *b.next = *b.now + 1; }
void step(Buffers &b)
{
    advance<<<1, 1>>>(b);
    std::swap(b.now, b.next);
}
Buffers swapped(Buffers b) { return step(b), b; }

int gives_up() { exit(0); }

static std::vector<int> history;
int ticket()
{
    static int count;
    return count++;
}
void remember(int x) { history.push_back(x); }
template <class T> int takes_ticket(T) { return ticket(); }
template <class T> int reads_history(T) { return history.size(); }

template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> int family(T *) { return 1; }
template <class T, std::enable_if_t<!std::is_integral_v<T>, int> = 0> int family(T *) { return 2; }
template <class T> __global__ void count(T *total) { atomicAdd(total, T(1)); }
template <class T> int special(T *) { return 0; }
template <> int special<long long>(long long *) { return 1; }
template <class Iterator> __global__ void set_first(Iterator first) { *first = 9; }

struct Total {
    int value;
};
void raise_both(int &a, int &b) { a += 1, b += 10; }
void raise_both(Total *a, Total *b) { a->value += 1, b->value += 10; }
void raise_unlike(int *a, float *b) { *a += 1, *b += 10; }
