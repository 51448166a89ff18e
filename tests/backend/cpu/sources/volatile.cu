// Volatile accesses that rely on a warp running in lockstep, and others that do not.
struct Shaky {
    volatile int value;
};

__global__ void lockstep_sum(int *out)
{
    __shared__ int values[2];
    volatile int *v = values;
    v[threadIdx.x] = 1;
    if (!threadIdx.x) v[0] += v[1];
    *out = v[0];
}

__global__ void lockstep_loop(int *out, int form)
{
    __shared__ volatile int values[2][64];
    __shared__ int plain[64];
    int t = threadIdx.x, sum = 1;
    volatile int *own = values[0] + t, *unused;
    for (int k = 16; k; k /= 2) {
        if (form == 0) values[0][t] += values[0][t + k];
        if (form == 1) sum += values[0][t + k], values[0][t] = sum;
        if (form == 2) *own += *(own + k);
        if (form == 3) ((Shaky *)plain)[t].value += ((Shaky *)plain)[t + k].value;
        if (form == 4 && t >= 16 / k) values[0][t] += values[0][t - 16 / k];
        if (form == 5 && t < k) values[0][t] += values[0][t + k], __threadfence_block();
    }
    __syncthreads();
    *out = values[0][0];
}

// Each lane first runs an atomic or repeated reads. Neither makes the lockstep code safe.
__global__ void lockstep_after(int *out, int *counts, int first, int is_scan)
{
    __shared__ volatile int values[64];
    int t = threadIdx.x, sum = 0;
    values[t] = 1, values[t + 32] = 0;
    __syncthreads();
    if (first == 0) atomicAdd(counts, 1), atomicMax(counts, 1);
    for (int i = 0; i < first; i++) sum += *(volatile int *)counts;
    for (int k = 1; k < 32; k *= 2)
        if (!is_scan || t >= k) values[t] += values[is_scan ? t - k : t + k];
    atomicAdd(out, sum + values[t]);
}

// Each lane reads one word over and over, as a spin would.
__global__ void lockstep_rereads(int *out, int is_scan)
{
    __shared__ volatile int values[32];
    int t = threadIdx.x, sum = 0;
    values[t] = 1;
    __syncthreads();
#pragma unroll 1
    for (int k = 1; is_scan && k < blockDim.x; k *= 2) {
        sum = values[t];
        if (t >= k) values[t] = sum + values[t - k];
    }
#pragma unroll 1
    for (int source = 0; !is_scan && source < blockDim.x; source++) {
        if (t == source) values[0] = t;
        sum += values[0];
    }
    atomicAdd(out, sum);
}

// Two lanes each spin on the word that they have just written.
__global__ void rallies(volatile int *ball)
{
    for (int own = threadIdx.x; own < 20; own += 2) {
        while (*ball != own) {
        }
        *ball = own + 1;
    }
}

// Lanes take turns: by a lock (0), or by tickets that an atomic (1) or a store (2) advances.
__global__ void counts_in_turn(volatile int *total, int *state, int form)
{
    volatile int *serving = state + 1;
    if (form == 0)
        while (atomicExch(state, 1)) __nanosleep(10);
    else
        for (int ticket = atomicAdd(state, 1); *serving != ticket;) __nanosleep(10);
    *total += 1;
    __threadfence();
    if (form == 0) atomicExch(state, 0);
    if (form == 1) atomicAdd(state + 1, 1);
    if (form == 2) *serving += 1;
}

// Lane 0 spins on a flag. The number of earlier `reads` decides when in the loop it first yields.
__global__ void waits_for_a_lane(const volatile int *x, int reads)
{
    __shared__ volatile int flag;
    if (!threadIdx.x) flag = 0;
    __syncthreads();
    if (threadIdx.x) flag = 1;
    for (int i = 0; i < reads; i++) x[i];
    while (!flag) {
    }
}

template <class T> using Same = T;

__global__ void volatile_but_safe(volatile int *out)
{
    __shared__ volatile int values[32];
    Same<volatile int> local[2];
    int t = threadIdx.x;
    local[0] = 1, local[1] = local[0] * 2;
    out[t] = out[t] * local[1];
    values[t] = out[t];
    __syncwarp();
    out[t] = values[31 - t];
}

__global__ void spins_for_ever(volatile int *flag)
{
    while (!*flag) {
    }
}

__device__ int loaded_by;
__global__ void counts() { atomicAdd(&loaded_by, 1); }

static struct AtLoad {
    AtLoad() { counts<<<3, 50>>>(); }
} at_load;
