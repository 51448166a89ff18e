#include "plain.h"

/* Not the one that is exported. */
__attribute__((used)) static char c_scale(char x) { return x; }

int clamp(int x, range r) { return x < r.lo ? r.lo : x > r.hi ? r.hi : x; }

void fill(double *restrict out, int n, _Bool odd)
{
    for (int i = 0; i < n; i++) out[i] = 2 * i + odd;
}
