// Runs a chosen matmul kernel (a "way"), whichever kernel matmul's planner would pick.
#include "matmul.cu"

using namespace detail;

int way_count() { return sizeof WAYS / sizeof *WAYS; }

bool can_run(int way, bool swapped, int m, int n)
{
    Launcher *launch = WAYS[way].launch;
    if (!fitted(WAYS[way], limits_of(0)).resident) return false;
    if (launch == launch_tensor) return !swapped && has_tensor_kernel();
    bool is_dots = launch == launch_dots<1> || launch == launch_dots<32>;
    return launch == launch_weigh_rows ? (swapped ? n : m) == 1 : !is_dots || m == 1 || n == 1;
}

void run_way(float *c, const float *a, const float *b, int batch, int m, int n, int k, int a0,
             int a1, int a2, int b0, int b1, int b2, uint8_t *work, int way, bool swapped,
             int slices)
{
    Problem p = {operand(a, m, k, a0, a1, a2), operand(b, n, k, b0, b2, b1), c, n, 1, batch, k};
    int slice_k = cdiv(k, slices * WAYS[way].k) * WAYS[way].k;
    /* Plans for only three multiprocessors, so that each computes several tiles. */
    run(p, {WAYS[way].launch, swapped, cdiv(k, slice_k), slice_k, 3},
        reinterpret_cast<char *>(work), nullptr);
}

struct Needs {
    int way, threads, shared_bytes, resident;
};

// Plans a dense product for an imaginary GPU with these limits. Returns what the kernel needs.
Needs plan_within(int processors, int threads, int shared_per_processor, int shared_per_block,
                  int m, int n, int k, bool may_split)
{
    Limits gpu = {processors, threads, shared_per_processor, shared_per_block};
    Problem p = {
        operand(nullptr, m, k, 0, k, 1), operand(nullptr, n, k, 0, 1, n), nullptr, n, 1, 1, k};
    Plan plan = choose(p, {gpu, 1 << 30, may_split});
    int at = 0;
    while (at < way_count() && WAYS[at].launch != plan.launch) at++;
    if (at == way_count()) return {-1};
    Way way = fitted(WAYS[at], gpu);
    return {at, way.threads, way.shared_bytes, way.resident};
}

Limits own_limits() { return limits_of(0); }
