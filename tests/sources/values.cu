// Unions, enums, complex numbers, and arguments that share memory.
#include <cuComplex.h>

#ifdef WITH_HOST_CODE
int host_code() { return 1; }
#endif

struct Colour {
    union {
        float x, r;
    };
    union {
        float y, g;
    };
    float last;
};

struct Triple {
    union {
        struct {
            float x, y, z;
        };
        float v[3];
    };
    int tag;
};

// A union whose first member is the shorter, and whose second member ends in another union.
struct Uneven {
    union {
        char c;
        struct {
            short p;
            union {
                short q, s;
            };
        };
    };
    int after;
};

struct Left {
    int id;
};
struct Right {
    int id;
};
struct Both : Left, Right {
    union {
        int : 2;
        unsigned low : 4;
        unsigned word;
    };
    int : 3;
    int bits : 5;
};

union Word {
    unsigned u;
    struct Gap {
        char a;
        short b;
    } gap;
    bool flags[4];
    float f[1];
};

union Variant {
    long long number;
    const char *text;
};

struct Preset {
    union {
        int steps = 4;
        float rate;
    };
};
template <class T> struct Started {
    T first = 7;
};
struct Heir : Started<int> {
    int second;
};

__global__ void colour(float *out, Colour c) { out[0] = c.r, out[1] = c.g, out[2] = c.last; }
__global__ void tint(float *y, const float *x, Colour c)
{
    y[0] = *x + c.r, y[1] = c.g, y[2] = c.last;
}
__global__ void colours(Colour *c) { c[threadIdx.x].g += 1; }
__global__ void triple(float *out, Triple t)
{
    out[threadIdx.x] = threadIdx.x < 3 ? t.v[threadIdx.x] : t.tag;
}
__global__ void grow(Triple *t) { t->x += 1, t->y += 1, t->z += 1; }
__global__ void uneven(int *out, Uneven u) { out[0] = u.c, out[1] = u.after; }
__global__ void both(int *out, Both b)
{
    out[0] = b.Left::id, out[1] = b.Right::id, out[2] = b.word, out[3] = b.bits;
}
__global__ void set_word(Word *w, unsigned u) { w->u = u; }
__global__ void get_word(unsigned *out, Word w) { *out = w.u; }
__global__ void initial(int *out, Variant v) { *out = *v.text; }
__global__ void presets(int *out, Preset p, Heir h) { *out = p.steps + h.first; }
__device__ Word stored;

typedef unsigned long long u64;
enum class Flag : u64 { low = 1, top = 1ull << 63, all = ~0ull };
enum Wide { NARROW = 1, WIDEST = 0xffffffffffffffff };
enum class Signed : long long { minus = -1 };
enum Mask : unsigned { FIRST = 1 };
enum class Step : signed char { up = 1 };
enum Plain { ZERO, ONE };

struct Settings {
    enum class Level : u64 { high = 1ull << 63 };
    Flag flag;
    Level level;
    Mask mask;
    Step step;
    Plain plain;
    Flag small : 2;
};
__device__ Flag current = Flag::top, history[2] = {Flag::all, Flag::low};

__global__ void flag(u64 *out, Flag f = Flag::top, Flag g = Flag(3ull << 62))
{
    out[0] = (u64)f, out[1] = (u64)g;
}
__global__ void tagged(u64 *y, const int *x, Flag f) { *y = (u64)f + *x; }
__global__ void invert(Settings *s)
{
    s->flag = Flag(~(u64)s->flag), s->level = Settings::Level::high, s->mask = Mask(~s->mask);
    s->step = Step(-(int)s->step), s->small = Flag(3);
}
template <Flag F> __global__ void fixed(u64 *out) { *out = (u64)F; }

struct Wave {
    cuDoubleComplex phase;
};
__constant__ cuFloatComplex roots[2];

__global__ void turn(cuFloatComplex *y, const cuFloatComplex *x, cuFloatComplex by)
{
    y[threadIdx.x] = cuCmulf(x[threadIdx.x], by);
}
__global__ void conjugate(Wave *w) { w->phase = cuConj(w->phase); }
__global__ void precision(int *out, cuFloatComplex) { *out = 32; }
__global__ void precision(int *out, cuDoubleComplex) { *out = 64; }

__global__ void closest(int *y, const void *x) { *y = 1; }
__global__ void closest(int *y, const float *x) { *y = 2; }

struct Pair {
    int a, b;
};
struct Other {
    int a, b;
};
struct View {
    int *p;
    int n;
};
struct Outer {
    int head;
    Pair pair;
    int tail[2];
};
struct Node {
    Node *next;
    int value;
};

__global__ void views(View *x, View *y) { x->n += 1, y->n += 10, *x->p += 1, *y->p += 10; }
__global__ void by_value(View x, View y) { *x.p += 1, *y.p += 10; }
__global__ void beside(int *x, View y) { *x += 1, *y.p += 10; }
__global__ void table(int **rows) { *rows[0] += 1, *rows[1] += 10; }
__global__ void ints(int *x, int at, int *y) { x[at] += 1, *y += 10; }
__global__ void reads(int *x, const int *y) { x[0] = 5, x[1] = y[0]; }
__global__ void signs(int *x, unsigned *y) { *x += 1, *y += 10; }
__global__ void lanes(float *x, float4 *y) { x[3] += 1, y->w += 10; }
__global__ void pairs(Pair *x, int at, Pair *y) { x[at].a += 1, y->a += 10; }
__global__ void others(Pair *x, Other *y) { x->a += 1, y->a += 10; }
__global__ void parts(Pair *pair, Outer *whole, int *tail)
{
    pair->b += 1, whole->pair.b += 10, tail[1] += 1, whole->tail[1] += 10;
}
__global__ void number(int *x) { x[threadIdx.x] = threadIdx.x; }
__global__ void label(Pair *x) { x[threadIdx.x].a = threadIdx.x; }
__global__ void walk(Node *node, int steps)
{
    for (; steps--; node = node->next) node->value += 1;
}
__global__ void trade(View *x, View *y)
{
    int *p = x->p;
    *p += 1, x->p = y->p, y->p = p;
}
__global__ void finish(View *x) { *x->p = 9, x->p = nullptr; }
