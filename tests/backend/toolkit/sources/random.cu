// cuRAND's device and host APIs. Every result is stored as a double.
#include <curand.h>
#include <curand_kernel.h>

typedef unsigned long long Long;

enum Kind { BITS, UNIFORM, UNIFORM_DOUBLE, NORMAL, NORMAL_DOUBLE, LOG_NORMAL, LOG_NORMAL_DOUBLE };

template <class State> __device__ void fill(double *out, State state, Kind kind, int count)
{
    for (int i = 0; i < count; i++) {
        switch (kind) {
        case BITS: out[i] = unsigned(curand(&state)); break;
        case UNIFORM: out[i] = curand_uniform(&state); break;
        case UNIFORM_DOUBLE: out[i] = curand_uniform_double(&state); break;
        case NORMAL: out[i] = curand_normal(&state); break;
        case NORMAL_DOUBLE: out[i] = curand_normal_double(&state); break;
        case LOG_NORMAL: out[i] = curand_log_normal(&state, 0.5f, 0.25f); break;
        case LOG_NORMAL_DOUBLE: out[i] = curand_log_normal_double(&state, 0.5, 0.25); break;
        }
    }
}

// Each block draws from its own subsequence, reached partly by curand_init and partly by skipping.
template <class State>
__device__ void draw(double *out, Kind kind, int count, Long seed, Long sequence, Long offset)
{
    State state;
    curand_init(seed, sequence, offset / 3, &state);
    skipahead_sequence(blockIdx.x, &state);
    skipahead(offset - offset / 3, &state);
    fill(out + blockIdx.x * count, state, kind, count);
}

__global__ void xorwow(double *out, Kind kind, int count, Long seed, Long sequence, Long offset)
{
    draw<curandState>(out, kind, count, seed, sequence, offset);
}

__global__ void philox(double *out, Kind kind, int count, Long seed, Long sequence, Long offset)
{
    draw<curandStatePhilox4_32_10_t>(out, kind, count, seed, sequence, offset);
}

__global__ void philox_fours(uint4 *bits, float4 *uniforms, float4 *normals, Long seed, Long offset)
{
    curandStatePhilox4_32_10_t state;
    curand_init(seed, 0, offset, &state);
    *bits = curand4(&state);
    *uniforms = curand_uniform4(&state);
    *normals = curand_normal4(&state);
}

template <class State, class Directions>
__global__ void sobol_kernel(double *out, Kind kind, int count, Directions *directions, int offset)
{
    State state;
    curand_init(directions[blockIdx.x], offset, &state);
    fill(out + blockIdx.x * count, state, kind, count);
}

template <class State, class Directions>
static void launch_sobol(double *out, Kind kind, int count, Directions *table, int dimensions,
                         int offset)
{
    Directions *copy;
    cudaMalloc(&copy, dimensions * sizeof *table);
    cudaMemcpy(copy, table, dimensions * sizeof *table, cudaMemcpyHostToDevice);
    sobol_kernel<State><<<dimensions, 1>>>(out, kind, count, copy, offset);
    cudaDeviceSynchronize();
    cudaFree(copy);
}

void sobol(double *out, Kind kind, int count, int bits, int dimensions, int offset)
{
    curandDirectionVectors32_t *narrow;
    curandDirectionVectors64_t *wide;
    curandGetDirectionVectors32(&narrow, CURAND_DIRECTION_VECTORS_32_JOEKUO6);
    curandGetDirectionVectors64(&wide, CURAND_DIRECTION_VECTORS_64_JOEKUO6);
    if (bits == 32)
        launch_sobol<curandStateSobol32_t>(out, kind, count, narrow, dimensions, offset);
    if (bits == 64) launch_sobol<curandStateSobol64_t>(out, kind, count, wide, dimensions, offset);
}

template <class Number> __global__ void widen(double *out, const Number *in, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = in[i];
}

static curandStatus_t generate_once(curandGenerator_t generator, double *out, Kind kind, int count)
{
    float *floats;
    curandStatus_t status;
    cudaMalloc(&floats, count * sizeof(float));
    switch (kind) {
    case BITS: status = curandGenerate(generator, (unsigned *)floats, count); break;
    case UNIFORM: status = curandGenerateUniform(generator, floats, count); break;
    case UNIFORM_DOUBLE: status = curandGenerateUniformDouble(generator, out, count); break;
    case NORMAL: status = curandGenerateNormal(generator, floats, count, 0, 1); break;
    case NORMAL_DOUBLE: status = curandGenerateNormalDouble(generator, out, count, 0, 1); break;
    case LOG_NORMAL: status = curandGenerateLogNormal(generator, floats, count, 0.5f, 0.25f); break;
    default: status = curandGenerateLogNormalDouble(generator, out, count, 0.5, 0.25);
    }
    int blocks = count / 256 + 1;
    if (kind == BITS) widen<<<blocks, 256>>>(out, (unsigned *)floats, count);
    if (kind == UNIFORM || kind == NORMAL || kind == LOG_NORMAL)
        widen<<<blocks, 256>>>(out, floats, count);
    cudaDeviceSynchronize();
    cudaFree(floats);
    return status;
}

// Generates `first` numbers, then `second` more. `setting` is the seed, or the dimension count.
int generate(double *out, Kind kind, int first, int second, int type, Long setting, Long offset)
{
    curandGenerator_t generator;
    int status = curandCreateGenerator(&generator, curandRngType_t(type));
    if (status) return status;
    status = type < CURAND_RNG_QUASI_DEFAULT
                 ? curandSetPseudoRandomGeneratorSeed(generator, setting)
                 : curandSetQuasiRandomGeneratorDimensions(generator, setting);
    if (!status) status = curandSetGeneratorOffset(generator, offset);
    if (!status) status = generate_once(generator, out, kind, first);
    if (!status) status = generate_once(generator, out + first, kind, second);
    curandDestroyGenerator(generator);
    return status;
}

// Makes four integers from each of two seeds.
void reseed(double *out, int type, bool rewinds)
{
    curandGenerator_t generator;
    curandCreateGenerator(&generator, curandRngType_t(type));
    for (int seed = 0; seed < 2; seed++) {
        curandSetPseudoRandomGeneratorSeed(generator, seed);
        if (rewinds) curandSetGeneratorOffset(generator, 0);
        generate_once(generator, out + 4 * seed, BITS, 4);
    }
    curandDestroyGenerator(generator);
}

__global__ void poisson(unsigned *out)
{
    curandState state;
    curand_init(0, 0, 0, &state);
    *out = curand_poisson(&state, 3);
}
