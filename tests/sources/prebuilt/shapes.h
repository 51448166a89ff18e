#pragma once
#include <cstddef>
#include <string>
#include <vector>

struct Pair {
    float x;
    int n;
};

struct Wide { // Too large for registers, so it is returned through a hidden pointer.
    double v[4];
    int scale = 3;
};

enum class Mode { Add, Subtract };

// Writes a + b to c.
void add(float *c, const float *a, const float *b, size_t n);
int twice(int x);
double twice(double x);
Pair swap(Pair p);
Wide widen(double x, int y);
long combine(long a, long b, Mode mode = Mode::Add);
auto halve(double x) noexcept -> double;
size_t count(const std::vector<int> &items);
std::string label();
int total(int count, ...);
void quit(int status);
void insist(int x);
void complain();
void never_built(int x);

extern "C" float c_scale(float x, int by);

namespace geo
{
float norm(const Pair &p);
template <class T> T largest(const T *values, int n);
} // namespace geo

template <class T, int N> T times(T x);
template <class T> int size_of(T value);

struct Counter {
    int value;
    int plus(int x);
    template <class T> T as(T x);
};
