// c = a + b, with one thread per element.
template <class T> __global__ void add(T *c, const T *a, const T *b, long n)
{
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
