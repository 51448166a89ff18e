/* Texture objects, sampled as a GPU does it: a texel's centre is at a half, and an interpolation's
 * weights have eight bits. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"

/* A handle is a slot's index under a serial number, so any other integer can be refused. */
enum { SLOTS = 1 << 16 };

static struct slot {
    _Atomic unsigned long long handle;
    kb_guest_texture *texture;
} slots[SLOTS];

int kb_cpu_texture_create(const kb_guest_texture *texture, unsigned long long *out_handle)
{
    static _Atomic unsigned long long next = SLOTS;
    kb_guest_texture *copy = malloc(sizeof *copy);
    for (int tries = 0; copy && tries < SLOTS; tries++) {
        unsigned long long handle = atomic_fetch_add(&next, 1), none = 0;
        if (!atomic_compare_exchange_strong(&slots[handle % SLOTS].handle, &none, handle)) continue;
        *copy = *texture;
        slots[handle % SLOTS].texture = copy;
        *out_handle = handle;
        return 0;
    }
    free(copy);
    return KB_CPU_OUT_OF_MEMORY;
}

static kb_guest_texture *texture_of(unsigned long long handle)
{
    const struct slot *slot = &slots[handle % SLOTS];
    return handle && atomic_load(&slot->handle) == handle ? slot->texture : NULL;
}

int kb_cpu_texture_destroy(unsigned long long handle)
{
    kb_guest_texture *texture = texture_of(handle);
    if (!texture) return handle ? KB_CPU_INVALID_VALUE : 0;
    atomic_store(&slots[handle % SLOTS].handle, 0);
    free(texture);
    return 0;
}

kb_error *kb_cpu_open_texture(const kb_scope *scope, const kb_guest_texture *texture,
                              kb_sampler *out)
{
    (void)scope;
    if (!kb_cpu_texture_create(texture, &out->sampled)) {
        out->fetched = out->sampled;
        return NULL;
    }
    return kb_errorf(KB_ERR_MEMORY, "the CPU back end holds at most %d textures at once", SLOTS);
}

void kb_cpu_close_texture(kb_sampler sampler) { kb_cpu_texture_destroy(sampler.sampled); }

static double from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double channel_at(const kb_guest_texture *t, const char *address)
{
    uint32_t bits = 0;
    float single;
    memcpy(&bits, address, (size_t)t->bits / 8);
    memcpy(&single, &bits, sizeof single);
    if (t->kind == KB_GUEST_FLOAT) return t->bits == 16 ? from_half((uint16_t)bits) : single;
    double range = ldexp(1, t->bits), number = bits;
    if (t->kind == KB_GUEST_SIGNED) {
        if (number >= range / 2) number -= range;
        range /= 2;
    }
    return t->as_float ? fmax(number / (range - 1), -1) : number;
}

/* -1 for the border. */
static int64_t resolve(int64_t index, int64_t length, int mode)
{
    if (index >= 0 && index < length) return index;
    if (mode == KB_GUEST_BORDER) return -1;
    if (mode == KB_GUEST_CLAMP) return index < 0 ? 0 : length - 1;
    int64_t period = mode == KB_GUEST_WRAP ? length : 2 * length;
    index = (index % period + period) % period;
    return index < length ? index : period - 1 - index;
}

typedef struct taps { /* The two texels along an axis, and the second's weight. */
    int64_t index[2];
    double weight;
} taps;

static taps taps_at(const kb_guest_texture *t, int axis, float coordinate)
{
    int64_t length = (int64_t)(axis ? t->height : t->width);
    int mode = t->address[axis];
    if (!t->normalized && mode != KB_GUEST_BORDER) mode = KB_GUEST_CLAMP;
    double at = isnan(coordinate) ? 0 : t->normalized ? coordinate * (double)length : coordinate;
    at = fmin(fmax(at, -0x1p52), 0x1p52);
    if (t->linear) at = round((at - 0.5) * 256) / 256;
    int64_t first = (int64_t)floor(at);
    return (taps){{resolve(first, length, mode), resolve(first + 1, length, mode)},
                  t->linear ? at - (double)first : 0};
}

static double sample(const kb_guest_texture *t, const taps *x, const taps *y, int channel)
{
    double sum = -0.0;
    for (int corner = 0; corner < 4; corner++) {
        int i = corner & 1, j = corner >> 1;
        double weight = (i ? x->weight : 1 - x->weight) * (j ? y->weight : 1 - y->weight);
        if (weight == 0) continue;
        sum += weight *
               (x->index[i] < 0 || y->index[j] < 0
                    ? t->border[channel]
                    : channel_at(t, t->data + (size_t)y->index[j] * t->pitch +
                                        (x->index[i] * t->channels + channel) * (t->bits / 8)));
    }
    return sum;
}

static kb_error *check(const kb_guest_fetch *fetch, const kb_guest_texture *t)
{
    if (!t)
        return kb_errorf(KB_ERR_DEVICE,
                         "it read the texture %#llx, which is closed or never was one of the CPU's",
                         fetch->texture);
    if ((fetch->axes == 2) != (t->height != 0))
        return kb_errorf(KB_ERR_DEVICE, "it read a texture of %s with %s",
                         t->height ? "two axes" : "one axis",
                         fetch->axes == 2 ? "tex2D"
                         : fetch->axes    ? "tex1D"
                                          : "tex1Dfetch");
    bool gives_float = t->kind == KB_GUEST_FLOAT || t->as_float;
    if (gives_float == fetch->is_float) return NULL;
    return kb_errorf(KB_ERR_DEVICE, "it read %s from a texture that gives %s",
                     gives_float ? "integers" : "floats", gives_float ? "floats" : "integers");
}

kb_error *kb_cpu_fetch(const kb_guest_fetch *fetch, unsigned out[4])
{
    const kb_guest_texture *t = texture_of(fetch->texture);
    KB_TRY(check(fetch, t));
    taps x = fetch->axes ? taps_at(t, 0, fetch->x)
                         : (taps){{resolve(fetch->index, (int64_t)t->width, KB_GUEST_BORDER)}},
         y = fetch->axes == 2 ? taps_at(t, 1, fetch->y) : (taps){{0}};
    for (int channel = 0; channel < 4; channel++) {
        double number = channel < t->channels ? sample(t, &x, &y, channel) : 0;
        if (fetch->is_float)
            memcpy(&out[channel], &(float){(float)number}, sizeof(float));
        else
            out[channel] = (unsigned)(int64_t)number;
    }
    return NULL;
}
