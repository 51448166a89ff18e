// Volatile code that counts on a warp's lockstep, and code that does not.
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
