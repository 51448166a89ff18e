/* A C header, with no extern "C". */
typedef struct {
    int lo, hi;
} range;

int clamp(int x, range r);
void fill(double *restrict out, int n, _Bool odd);
