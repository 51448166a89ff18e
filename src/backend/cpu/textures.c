/* Texture and surface objects: their handles, and which accesses are valid for each. */
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/sampling.h"

/* A handle is a serial number whose low bits index `slots`, so invalid handles can be detected. */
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

static int form_of(const kb_guest_texture *t)
{
    return (t->depth    ? 3
            : t->height ? 2
                        : 1) |
           (t->layers ? KB_GUEST_LAYERED : 0) | (t->is_cubemap ? KB_GUEST_CUBEMAP : 0);
}

/* Returns whether the fetch has the texture's form. As on a GPU, 1-D reads accept a height of 1. */
static bool suits(const kb_guest_fetch *fetch, const kb_guest_texture *t)
{
    int form = form_of(t);
    /* PTX has no cubemap surfaces: their faces are layers. */
    if (t->is_surface && t->is_cubemap && fetch->form == (2 | KB_GUEST_LAYERED)) return true;
    return fetch->form == form || (fetch->form == 1 && form == 2 && t->height == 1 &&
                                   !(t->linear && t->address[1] == KB_GUEST_BORDER));
}

KB_COLD static kb_error *misread(const kb_guest_fetch *fetch, const kb_guest_texture *t)
{
    static const char *const counts[] = {"", "one axis", "two axes", "three axes"};
    static const char *const infixes[] = {"", "1D", "2D", "3D"};
    static const char *const suffixes[] = {[KB_GUEST_INDEX] = "fetch",
                                           [KB_GUEST_SAMPLE] = "",
                                           [KB_GUEST_GATHER] = "gather",
                                           [KB_GUEST_LOAD] = "read",
                                           [KB_GUEST_STORE] = "write"};
    return kb_errorf(
        KB_ERR_DEVICE, "it %s a %s%s%s of %s with %s%s%s%s",
        fetch->access == KB_GUEST_STORE ? "wrote" : "read", t->layers ? "layered " : "",
        t->is_cubemap ? "cubemap " : "", t->is_surface ? "surface" : "texture",
        counts[form_of(t) & KB_GUEST_AXES], fetch->access >= KB_GUEST_LOAD ? "surf" : "tex",
        fetch->form & KB_GUEST_CUBEMAP ? "Cubemap" : infixes[fetch->form & KB_GUEST_AXES],
        fetch->form & KB_GUEST_LAYERED ? "Layered" : "", suffixes[fetch->access]);
}

static kb_error *touch_surface(const kb_guest_fetch *fetch, const kb_guest_texture *t,
                               unsigned words[4])
{
    size_t size = (size_t)fetch->size, slices = t->depth + t->layers;
    const size_t lengths[] = {t->pitch / size, kb_texture_rows(t),
                              (slices ? slices : 1) * (t->is_cubemap ? 6 : 1)};
    const int asked[] = {fetch->index[0] / fetch->size, fetch->index[1],
                         fetch->index[2] + fetch->layer};
    if (fetch->index[0] % fetch->size)
        return kb_errorf(
            KB_ERR_DEVICE,
            "it used %d bytes of a surface at x = %d, which is misaligned; x counts bytes",
            fetch->size, fetch->index[0]);
    size_t at[3];
    for (int axis = 0; axis < 3; axis++) {
        at[axis] = (size_t)asked[axis];
        if (at[axis] < lengths[axis]) continue;
        if (fetch->edge == KB_GUEST_EDGE_ZERO) {
            memset(words, 0, size);
            return NULL;
        }
        if (fetch->edge != KB_GUEST_EDGE_CLAMP || !lengths[axis])
            return kb_errorf(
                KB_ERR_DEVICE,
                "it used a surface at (%d, %d, %d), outside its %zu bytes by %zu by %zu",
                fetch->index[0], asked[1], asked[2], t->pitch, lengths[1], lengths[2]);
        at[axis] = asked[axis] < 0 ? 0 : lengths[axis] - 1;
    }
    char *address = (char *)t->data + (at[2] * lengths[1] + at[1]) * t->pitch + at[0] * size;
    if (fetch->access == KB_GUEST_STORE)
        memcpy(address, words, size);
    else
        memcpy(words, address, size);
    return NULL;
}

kb_error *kb_cpu_fetch(const kb_guest_fetch *fetch, unsigned out[4])
{
    const kb_guest_texture *t = texture_of(fetch->texture);
    bool wants_surface = fetch->access >= KB_GUEST_LOAD;
    if (!t)
        return kb_errorf(KB_ERR_DEVICE,
                         "it %s %#llx, which is closed or never was one of the CPU's",
                         wants_surface ? "used the surface" : "read the texture", fetch->texture);
    if (wants_surface != t->is_surface || !suits(fetch, t)) return misread(fetch, t);
    if (wants_surface) return touch_surface(fetch, t, out);
    bool gives_float = t->kind == KB_GUEST_FLOAT || t->as_float;
    if (gives_float != fetch->is_float)
        return kb_errorf(KB_ERR_DEVICE, "it read %s from a texture that gives %s",
                         gives_float ? "integers" : "floats", gives_float ? "floats" : "integers");
    if (fetch->layer < 0)
        return kb_errorf(KB_ERR_DEVICE, "it read the layer %d of a texture", fetch->layer);
    kb_texture_sample(t, fetch, out);
    return NULL;
}
