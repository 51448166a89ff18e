// Runs one of matmul's ways, in place of the one that the plan would choose.
#include "matmul.cu"

using namespace detail;

int way_count() { return sizeof WAYS / sizeof *WAYS; }

bool can_run(int way, bool swapped, int m, int n)
{
    Launcher *launch = WAYS[way].launch;
    if (launch == launch_tensor) return !swapped && can_split();
    bool is_dots = launch == launch_dots<1> || launch == launch_dots<32>;
    return launch == launch_weigh_rows ? (swapped ? n : m) == 1 : !is_dots || m == 1 || n == 1;
}

void run_way(float *c, const float *a, const float *b, int batch, int m, int n, int k, int a0,
             int a1, int a2, int b0, int b1, int b2, uint8_t *work, int way, bool swapped,
             int slices)
{
    Problem p = {operand(a, m, k, a0, a1, a2), operand(b, n, k, b0, b2, b1), c, n, 1, batch, k};
    int slice_k = cdiv(k, slices * WAYS[way].k) * WAYS[way].k;
    /* Three processors, so that each takes several tiles. */
    run(p, {WAYS[way].launch, swapped, cdiv(k, slice_k), slice_k, 3},
        reinterpret_cast<char *>(work), nullptr);
}
