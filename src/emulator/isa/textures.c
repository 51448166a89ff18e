/* Accesses to texture and surface objects. */
#include "emulator/isa/families.h"

enum { HANDLE, LAYER, COORDINATES, VALUES = COORDINATES + 3 }; /* kb_step_fetch's inputs. */

/* Takes the geometry, and reads `[handle, {layer, x, y, z}]` into `in`. Returns the form. */
static int read_place(kb_lowering *l, const kb_ptx_operand *place, kb_reg *in)
{
    static const int forms[] = {1,
                                2,
                                3,
                                1 | KB_GUEST_LAYERED,
                                2 | KB_GUEST_LAYERED,
                                2 | KB_GUEST_CUBEMAP,
                                2 | KB_GUEST_CUBEMAP | KB_GUEST_LAYERED};
    int geometry = kb_take_one(l, "1d 2d 3d a1d a2d cube acube");
    kb_require(l, geometry >= 0 && place->kind == KB_OPERAND_ADDRESS && place->count == 2);
    int form = forms[geometry];
    size_t next = 0, axes = form & KB_GUEST_CUBEMAP ? 3 : (size_t)(form & KB_GUEST_AXES);
    in[HANDLE] = kb_read(l, &place->items[0], KB_B64);
    if (form & KB_GUEST_LAYERED)
        in[LAYER] = kb_read(l, kb_item(l, &place->items[1], next++), KB_B32);
    for (size_t axis = 0; axis < axes; axis++)
        in[COORDINATES + axis] = kb_read(l, kb_item(l, &place->items[1], next++), KB_B32);
    return form;
}

static void emit_fetch(kb_lowering *l, kb_guest_fetch fetch, const kb_reg *in, size_t stored,
                       kb_ptx_type type, size_t loaded)
{
    kb_reg out[4];
    kb_draft *draft = kb_emit(l, kb_step_fetch, stored ? KB_DRAFT_STORES : 0, in, VALUES + stored,
                              out, loaded, type.bits == 64 ? ~0ULL : 0);
    draft->op.in.mode = type.bits / 8;
    draft->op.detail = kb_keep(l, &fetch, sizeof fetch);
    for (size_t i = 0; i < loaded; i++) kb_write(l, kb_item(l, kb_operand(l, 0), i), type, out[i]);
}

/* No texture here has mipmaps, so a level of detail or a gradient changes nothing. */
void kb_lower_texture(kb_lowering *l)
{
    kb_reg in[VALUES] = {0};
    int channel = kb_take_one(l, "r g b a"), detail = kb_take_one(l, "base level grad");
    kb_guest_fetch fetch = {.form = read_place(l, kb_operand(l, 1), in)};
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 f32");
    bool is_indexed = kb_is_signed(kb_take_type_in(l, "s32 f32")), gathers = kb_is(l, "tld4");
    kb_require_inputs(l, detail < 0 ? 1 : 1 + (size_t)detail);
    kb_require(l, kb_take(l, "v4") && gathers == (channel >= 0) && (!gathers || fetch.form == 2) &&
                      (!is_indexed || fetch.form == 1));
    fetch.access = gathers ? KB_GUEST_GATHER : is_indexed ? KB_GUEST_INDEX : KB_GUEST_SAMPLE;
    fetch.is_float = kb_is_float(type);
    if (gathers) in[COORDINATES + 2] = kb_narrow(l, (uint32_t)channel);
    emit_fetch(l, fetch, in, 0, type, 4);
}

void kb_lower_surface(kb_lowering *l)
{
    kb_reg in[VALUES + 4] = {0};
    bool stores = kb_is(l, "sust");
    kb_guest_fetch fetch = {.access = stores ? KB_GUEST_STORE : KB_GUEST_LOAD,
                            .form = read_place(l, kb_operand(l, !stores), in),
                            .edge = kb_take_one(l, "zero clamp trap")};
    size_t count = (size_t)1 << (kb_take_one(l, "v2 v4") + 1);
    kb_ptx_type type = kb_take_type_in(l, "b8 b16 b32 b64");
    fetch.size = (int)(count * type.bits / 8);
    kb_take(l, "ca cg cs cv wb wt");
    kb_require(l, kb_take(l, "b") && fetch.edge >= 0 && fetch.size <= 16);
    for (size_t i = 0; stores && i < count; i++)
        in[VALUES + i] = kb_read(l, kb_item(l, kb_operand(l, 1), i), type);
    emit_fetch(l, fetch, in, stores ? count : 0, type, stores ? 0 : count);
}
