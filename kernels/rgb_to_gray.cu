/* gray = 0.299 red + 0.587 green + 0.114 blue (ITU-R BT.601). A fourth channel is ignored.
 *
 * Thread  makes 16 bytes of gray from 48 or 64 of the image, read 16 at a time.
 * Edges   the last pixels, and an image that is not dense and aligned, are read one at a time.
 * Why     a byte for each access would leave most of the memory's bandwidth unused.
 * Needs   gray is aligned to 16 bytes. Steps count elements.
 */
#include <stdint.h>

namespace detail
{

constexpr double RED = 0.299, GREEN = 0.587, BLUE = 0.114;

template <class T, int SIZE> struct alignas(16) Run {
    T at[SIZE];
};

template <class T> struct Wide {
    using type = float;
};
template <> struct Wide<double> {
    using type = double;
};

template <class T> __device__ T weigh(T red, T green, T blue)
{
    using W = typename Wide<T>::type;
    return T(W(RED) * W(red) + W(GREEN) * W(green) + W(BLUE) * W(blue));
}

/* In 16-bit fixed point, rounded to the nearest level. */
__device__ inline unsigned char weigh(unsigned char red, unsigned char green, unsigned char blue)
{
    constexpr unsigned ONE = 1 << 16, R = unsigned(RED * ONE + 0.5),
                       G = unsigned(GREEN * ONE + 0.5);
    return (R * red + G * green + (ONE - R - G) * blue + ONE / 2) / ONE;
}

template <int CHANNELS, class T> __device__ void convert_run(T *gray, const T *image)
{
    constexpr int PIXELS = 16 / sizeof(T);
    Run<T, PIXELS> parts[CHANNELS], out;
#pragma unroll
    for (int i = 0; i < CHANNELS; i++)
        parts[i] = reinterpret_cast<const Run<T, PIXELS> *>(image)[i];
    auto in = [&](int at) { return parts[at / PIXELS].at[at % PIXELS]; };
#pragma unroll
    for (int i = 0; i < PIXELS; i++)
        out.at[i] = weigh(in(i * CHANNELS), in(i * CHANNELS + 1), in(i * CHANNELS + 2));
    *reinterpret_cast<Run<T, PIXELS> *>(gray) = out;
}

} // namespace detail

template <class T>
__global__ void rgb_to_gray(T *gray, const T *image, int64_t n, int channels, int64_t pixel_step,
                            int64_t channel_step)
{
    constexpr int PIXELS = 16 / sizeof(T);
    int64_t block = int64_t(blockIdx.x) * blockDim.x * PIXELS, end = block + blockDim.x * PIXELS;
    if (end <= n && pixel_step == channels && channel_step == 1 && uintptr_t(image) % 16 == 0) {
        int64_t first = block + threadIdx.x * PIXELS;
        if (channels == 3)
            detail::convert_run<3>(gray + first, image + first * 3);
        else
            detail::convert_run<4>(gray + first, image + first * 4);
        return;
    }
    for (int64_t i = block + threadIdx.x; i < end && i < n; i += blockDim.x) {
        const T *pixel = image + i * pixel_step;
        gray[i] = detail::weigh(pixel[0], pixel[channel_step], pixel[2 * channel_step]);
    }
}

/* The gradient: a thread for each element of the image. */
template <class T> __global__ void spread_gray(T *image, const T *gray, int64_t n, int channels)
{
    using W = typename detail::Wide<T>::type;
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x,
            pixel = channels == 3 ? i / 3 : i / 4, channel = i - pixel * channels;
    if (i >= n * channels) return;
    W weight = channel == 0 ? W(detail::RED) : channel == 1 ? W(detail::GREEN) : W(detail::BLUE);
    image[i] = T(channel == 3 ? W(0) : weight * W(gray[pixel]));
}
