// shipped.cu with host code added, so that nvcc builds it.
#include "shipped.cu"

int unknowable() { return 3; }
constexpr int square(int x) { return x * x; }
int late(int x = unknowable(), int y = square(TILE)) { return x + y; }

void launch_add(float *c, const float *a, const float *b, int n)
{
    add<<<(n + 255) / 256, 256>>>(c, a, b, n);
}
