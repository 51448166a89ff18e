// Kernels that get textures in many ways: as parameters, in structs, in arrays and by choice.
using Texture = cudaTextureObject_t;

struct Pair {
    float gain;
    Texture image, counts;
};

struct Levels {
    Texture levels[3], spare;
};

__global__ void line(float *out, Texture t) { *out = tex1D<float>(t, 0.5f); }
__global__ void fetch(float *out, Texture t) { *out = tex1Dfetch<float>(t, 0); }
__global__ void level(float *out, Texture t) { *out = tex1DLod<float>(t, 0.5f, 0); }
__global__ void volume(float *out, Texture t) { *out = tex3D<float>(t, 0, 0, 0); }
__global__ void unread(float *out, Texture t, Texture spare) { *out = tex1D<float>(t, 0.5f); }

__global__ void two(float *out, Texture image, Texture counts)
{
    *out = tex2D<float>(image, 0.5f, 0.5f) + tex1D<int>(counts, 0.5f);
}

__device__ __noinline__ float count(float gain, Pair pair)
{
    return gain * tex1D<int>(pair.counts, 0.5f);
}

__global__ void paired(float *out, Pair pair)
{
    *out = tex2D<float>(pair.image, 0.5f, 0.5f) + count(pair.gain, pair);
}

__global__ void either(float *out, Texture t, bool is_flat)
{
    *out = is_flat ? tex1D<int>(t, 0.5f) : tex2D<float>(t, 0.5f, 0.5f);
}

__global__ void chosen(float *out, Texture a, Texture b, bool first)
{
    *out = tex1D<float>(first ? a : b, 0.5f);
}

__global__ void indexed(float *out, Levels all, int i) { *out = tex1D<float>(all.levels[i], 0.5f); }
__global__ void listed(float *out, const Texture *all, int i) { *out = tex1D<float>(all[i], 0.5f); }
