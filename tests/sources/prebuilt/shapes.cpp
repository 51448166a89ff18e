#include "shapes.h"

#include <cassert>
#include <cstdlib>
#include <stdexcept>

int calls = 0;
extern const int limit = 7;

void add(float *c, const float *a, const float *b, size_t n)
{
    calls++;
    for (size_t i = 0; i < n; i++) c[i] = a[i] + b[i];
}

int twice(int x) { return 2 * x; }
double twice(double x) { return 2 * x + 0.5; }
Pair swap(Pair p) { return {float(p.n), int(p.x)}; }
Wide widen(double x, int y) { return {{x, x + 1, x + 2, x + 3}, y}; }
long combine(long a, long b, Mode mode) { return mode == Mode::Add ? a + b : a - b; }
auto halve(double x) noexcept -> double { return x / 2; }
size_t count(const std::vector<int> &items) { return items.size(); }
std::string label() { return "label"; }
int total(int count, ...) { return count; }
void quit(int status) { exit(status); }
void insist(int x) { assert(x > 0); }
void complain() { throw std::runtime_error("no good"); }
float c_scale(float x, int by) { return x * (float)by; }

namespace geo
{
float norm(const Pair &p) { return p.x * (float)p.n; }

template <class T> T largest(const T *values, int n)
{
    T best = values[0];
    for (int i = 1; i < n; i++) best = values[i] > best ? values[i] : best;
    return best;
}

template float largest(const float *, int);
template int largest(const int *, int);
} // namespace geo

template <class T, int N> T times(T x) { return x * N; }
template double times<double, 3>(double);
template double times<double, 4>(double);

template <class T> int size_of(T value) { return int(sizeof value) + value.n; }
template int size_of(Pair);

int Counter::plus(int x) { return value + x; }
template <class T> T Counter::as(T x) { return x + value; }
template int Counter::as(int);
