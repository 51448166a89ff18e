/* Sampling as a GPU does it: texel i is centred at i + 0.5, and interpolation weights have 8
 * bits. */
#include "backend/cpu/sampling.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { STEPS = 256 }; /* The number of positions between two texels. */

/* Vector types keep four channels in one register. A `texel` holds integers or floats' bits. */
typedef int32_t texel __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(16)));
typedef double doubles __attribute__((vector_size(16)));

static float from_half(int32_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? (float)(1024 + fraction) * (float)(1 << exponent) * 0x1p-25f
                                : (float)fraction * 0x1p-24f;
    return bits >> 15 ? -size : size;
}

/* Loads a texel's raw channels. Those that the texture lacks are 0. */
static inline texel load(const kb_guest_texture *t, const char *address)
{
#define LOAD(Channel)                                                                        \
    {                                                                                        \
        Channel c[4];                                                                        \
        if (t->channels == 1) return memcpy(c, address, sizeof *c), (texel){c[0]};           \
        if (t->channels == 2) return memcpy(c, address, 2 * sizeof *c), (texel){c[0], c[1]}; \
        return memcpy(c, address, sizeof c), (texel){c[0], c[1], c[2], c[3]};                \
    }
    if (t->bits == 32) LOAD(int32_t)
    if (t->bits == 16) LOAD(uint16_t)
    LOAD(uint8_t)
#undef LOAD
}

/* Converts channels of 8 or 16 bits to 32-bit integers or floats. */
static inline texel widen(const kb_guest_texture *t, texel raw)
{
    if (t->kind == KB_GUEST_FLOAT)
        return (texel)(floats){from_half(raw[0]), from_half(raw[1]), from_half(raw[2]),
                               from_half(raw[3])};
    int32_t sign = t->kind == KB_GUEST_SIGNED ? 1 << (t->bits - 1) : 0;
    int32_t most = (sign ? sign : 1 << t->bits) - 1;
    texel value = (raw ^ sign) - sign;
    if (!t->as_float) return value;
    value -= value < -most; /* True is -1 in a vector, so -128 becomes -127, giving -1.0. */
    return (texel)(__builtin_convertvector(value, floats) / (float)most);
}

static texel border_of(const kb_guest_texture *t)
{
    floats colour = {0};
    texel whole = {0};
    bool gives_float = t->kind == KB_GUEST_FLOAT || t->as_float;
    for (int i = 0; i < t->channels; i++) {
        colour[i] = t->border[i];
        if (!gives_float) whole[i] = (int32_t)(int64_t)t->border[i];
    }
    return gives_float ? (texel)colour : whole;
}

/* Reads one texel. A negative index selects the border colour. */
static inline texel texel_at(const kb_guest_texture *t, int64_t x, int64_t y, int64_t z)
{
    if ((x | y | z) < 0) return border_of(t);
    texel raw = load(t, t->data + ((size_t)z * kb_texture_rows(t) + (size_t)y) * t->pitch +
                            (size_t)(x * t->channels * t->bits) / 8);
    return t->bits == 32 ? raw : widen(t, raw);
}

static int64_t resolve_outside(int64_t index, int64_t length, int mode)
{
    if (mode == KB_GUEST_BORDER) return -1;
    if (mode == KB_GUEST_CLAMP) return index < 0 ? 0 : length - 1;
    int64_t period = mode == KB_GUEST_WRAP ? length : 2 * length;
    index = (index % period + period) % period;
    return index < length ? index : period - 1 - index;
}

static inline int64_t resolve(const kb_guest_texture *t, int axis, int64_t index, size_t length)
{
    if ((size_t)index < length) return index;
    int mode = t->address[axis];
    return resolve_outside(index, (int64_t)length,
                           t->normalized || mode == KB_GUEST_BORDER ? mode : KB_GUEST_CLAMP);
}

/* Avoids floor(), which is a library call unless the target is known to have the instruction. */
static inline int64_t floor_of(double value)
{
    if (!(fabs(value) < 0x1p62)) value = isnan(value) ? 0 : copysign(0x1p62, value);
    int64_t whole = (int64_t)value;
    return whole - (value < (double)whole);
}

static inline double in_texels(const kb_guest_texture *t, float coordinate, size_t length)
{
    return t->normalized ? coordinate * (double)(int64_t)length : coordinate;
}

static inline int64_t nearest(const kb_guest_texture *t, int axis, float coordinate, size_t length)
{
    return length ? resolve(t, axis, floor_of(in_texels(t, coordinate, length)), length) : 0;
}

typedef struct taps { /* The two texels to blend along one axis. */
    int64_t index[2];
    int count; /* 1 if the second texel's weight is 0; else 2. */
    double weight[2];
} taps;

static inline taps taps_at(const kb_guest_texture *t, int axis, float coordinate, size_t length)
{
    if (!length) return (taps){{0, 0}, 1, {1, 0}};
    int64_t steps = floor_of((in_texels(t, coordinate, length) - 0.5) * (double)STEPS + 0.5);
    int64_t past = steps & (STEPS - 1), first = (steps - past) / STEPS;
    double weight = (double)past / (double)STEPS;
    return (taps){{resolve(t, axis, first, length), resolve(t, axis, first + 1, length)},
                  past ? 2 : 1,
                  {1 - weight, weight}};
}

static texel blend(const kb_guest_texture *t, const float at[3], int64_t slice)
{
    taps x = taps_at(t, 0, at[0], t->width), y = taps_at(t, 1, at[1], t->height),
         z = taps_at(t, 2, at[2], t->depth);
    if (x.count + y.count + z.count == 3)
        return texel_at(t, x.index[0], y.index[0], z.index[0] + slice);
    doubles low = {-0.0, -0.0}, high = low;
    for (int k = 0; k < z.count; k++) {
        for (int j = 0; j < y.count; j++) {
            for (int i = 0; i < x.count; i++) {
                floats corner = (floats)texel_at(t, x.index[i], y.index[j], z.index[k] + slice);
                double weight = x.weight[i] * y.weight[j] * z.weight[k];
                low += weight * (doubles){corner[0], corner[1]};
                high += weight * (doubles){corner[2], corner[3]};
            }
        }
    }
    return (texel)(floats){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

/* Gives one channel of four texels, anticlockwise from the one with the lower x and higher y. */
static texel gather(const kb_guest_texture *t, const float at[3], int channel)
{
    taps x = taps_at(t, 0, at[0], t->width), y = taps_at(t, 1, at[1], t->height);
    texel out = {0};
    for (int i = 0; i < 4; i++)
        out[i] = texel_at(t, x.index[i == 1 || i == 2], y.index[i < 2], 0)[channel & 3];
    return out;
}

/* Returns the cube face (+x, -x, +y, -y, +z, -z) that a direction hits, and gives the point on
 * it. */
static int project(const float direction[3], float out_at[3])
{
    float x = direction[0], y = direction[1], z = direction[2];
    int axis = fabsf(z) >= fabsf(x) && fabsf(z) >= fabsf(y) ? 2 : fabsf(y) >= fabsf(x);
    int face = 2 * axis + (direction[axis] < 0);
    const float across[] = {-z, z, x, x, x, -x}, down[] = {-y, -y, z, -z, -y, -y};
    out_at[0] = (across[face] / fabsf(direction[axis]) + 1) / 2;
    out_at[1] = (down[face] / fabsf(direction[axis]) + 1) / 2;
    out_at[2] = 0;
    return face;
}

static inline texel sample(const kb_guest_texture *t, const kb_guest_fetch *fetch)
{
    if (fetch->access == KB_GUEST_INDEX)
        return (size_t)fetch->index[0] < t->width ? texel_at(t, fetch->index[0], 0, 0) : (texel){0};
    if (fetch->access == KB_GUEST_GATHER) return gather(t, fetch->at, fetch->index[2]);
    const float *at = fetch->at;
    float on_face[3];
    int64_t slice = fetch->layer;
    if (t->layers && (size_t)slice >= t->layers) slice = (int64_t)t->layers - 1;
    if (t->is_cubemap) {
        slice = 6 * slice + project(at, on_face);
        at = on_face;
    }
    if (t->linear) return blend(t, at, slice);
    return texel_at(t, nearest(t, 0, at[0], t->width), nearest(t, 1, at[1], t->height),
                    nearest(t, 2, at[2], t->depth) + slice);
}

__attribute__((flatten)) void kb_texture_sample(const kb_guest_texture *t,
                                                const kb_guest_fetch *fetch, unsigned out[4])
{
    texel result = sample(t, fetch);
    memcpy(out, &result, sizeof result);
}
