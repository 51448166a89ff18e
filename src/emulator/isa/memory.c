/* Loads, stores and fences. */
#include "emulator/isa/families.h"

enum { MOST_ITEMS = 8, LARGEST_ACCESS = 32 };

kb_ptx_type kb_take_items(kb_lowering *l, unsigned *out_count)
{
    *out_count = 1U << (kb_take_one(l, "v2 v4 v8") + 1);
    kb_ptx_type type = kb_take_type(l);
    if (type.bits != 128 || *out_count > 1) return type;
    *out_count = 2;
    return KB_B64;
}

kb_ptx_space kb_take_space(kb_lowering *l)
{
    return (kb_ptx_space)(kb_take_one(l, "global const shared* local param*") + 1);
}

kb_access kb_take_ordering(kb_lowering *l)
{
    enum { WEAK, VOLATILE, RELAXED, ACQUIRE, RELEASE };
    int order = kb_take_one(l, "weak volatile relaxed acquire release acq_rel sc");
    kb_take(l, "mmio");
    return (kb_access){.is_strong = order > WEAK,
                       .releases = order >= RELEASE,
                       .is_for_block = kb_take_one(l, "cta cluster gpu sys") == 0};
}

kb_access kb_with_address(kb_lowering *l, kb_access access, const kb_ptx_operand *address)
{
    kb_require(l, address->kind == KB_OPERAND_ADDRESS && address->count == 1);
    const kb_ptx_operand *base = address->items;
    bool is_register = base->kind == KB_OPERAND_REGISTER;
    if (!access.space && base->variable) access.space = base->variable->space;
    /* The address of a device function's parameter is a local one. */
    if (access.space == KB_PTX_PARAM && !l->routine->ptx->is_kernel) access.space = KB_PTX_LOCAL;
    access.address =
        kb_read(l, base, is_register && !kb_is_wide(l, base->number + 1) ? KB_B32 : KB_B64);
    access.offset = (int64_t)address->bits;
    access.origins =
        is_register && access.space <= KB_PTX_GLOBAL ? l->origins[base->number] : KB_ORIGIN_UNKNOWN;
    return access;
}

static kb_access take_modifiers(kb_lowering *l)
{
    kb_access access = kb_take_ordering(l);
    access.space = kb_take_space(l);
    /* A loop of loads that bypass the first cache is a common way to wait. */
    access.may_wait = kb_take(l, "cg cv");
    while (kb_take(l, "ca cs lu wb wt nc L1::* L2::*")) continue;
    return access;
}

kb_access kb_take_access(kb_lowering *l, const kb_ptx_operand *address)
{
    return kb_with_address(l, take_modifiers(l), address);
}

void kb_emit_fence(kb_lowering *l, bool is_for_block)
{
    kb_emit(l, kb_step_fence, 0, NULL, 0, NULL, 0, 0)->op.in.mode = is_for_block;
}

static kb_memory_form *form_of(kb_lowering *l, kb_access access, unsigned size, unsigned count,
                               unsigned kind)
{
    kb_require(l, size && size <= 8 && count && count <= MOST_ITEMS &&
                      size * count <= LARGEST_ACCESS && !(size * count & (size * count - 1)));
    if (access.releases) kb_emit_fence(l, access.is_for_block);
    kb_memory_form form = {access.space == KB_PTX_SHARED  ? KB_SHARED_WINDOW
                           : access.space == KB_PTX_LOCAL ? KB_LOCAL_WINDOW
                                                          : 0,
                           access.offset,
                           access.origins,
                           .hint = (uint16_t)(l->routine->unit->image->access_count++ % KB_HINTS),
                           (uint8_t)size,
                           (uint8_t)count,
                           (uint8_t)(kind | (access.is_strong ? KB_STRONG : 0U)),
                           access.address && kb_is_wide(l, access.address),
                           .is_in_frame = !access.address,
                           .polls = (kind & KB_READS) && (access.is_strong || access.may_wait)};
    l->code->origins |= access.origins;
    return kb_keep(l, &form, sizeof form);
}

static unsigned sharing_of(kb_access access, unsigned flag)
{
    if (access.space == KB_PTX_SHARED) return flag;
    return !access.space && (access.origins & KB_ORIGIN_UNKNOWN) ? flag | KB_DRAFT_GENERIC : 0;
}

void kb_load(kb_lowering *l, kb_access access, unsigned size, unsigned count, kb_reg *out)
{
    const kb_memory_form *form = form_of(l, access, size, count, KB_READS);
    l->code->may_poll |= form->polls && access.space != KB_PTX_SHARED;
    kb_emit(l, kb_steps_load[kb_emu_level()],
            form->is_in_frame ? KB_DRAFT_REMOVABLE : sharing_of(access, KB_DRAFT_READS_SHARED),
            &access.address, 1, out, count, size == 8 ? ~0ULL : 0)
        ->op.detail = form;
}

void kb_store(kb_lowering *l, kb_access access, unsigned size, unsigned count, const kb_reg *values)
{
    const kb_memory_form *form = form_of(l, access, size, count, KB_WRITES);
    kb_reg in[1 + MOST_ITEMS] = {access.address};
    for (size_t i = 0; i < count; i++) {
        kb_require(l, kb_is_wide(l, values[i]) == (size == 8));
        in[1 + i] = values[i];
    }
    kb_emit(l, kb_steps_store[kb_emu_level()],
            KB_DRAFT_STORES | sharing_of(access, KB_DRAFT_WRITES_SHARED), in, 1 + count, NULL, 0, 0)
        ->op.detail = form;
}

kb_reg kb_atomic(kb_lowering *l, kb_access access, unsigned size, kb_combine *combine, kb_reg b,
                 kb_reg c)
{
    access.is_strong = true;
    kb_memory_form *form = form_of(l, access, size, 1, KB_READS | KB_WRITES | KB_ATOMIC);
    kb_reg old;
    form->combine = combine;
    form->polls = kb_is(l, "atom");
    kb_draft *draft = kb_emit(l, kb_step_atomic, KB_DRAFT_STORES, (kb_reg[]){access.address, b, c},
                              3, &old, 1, size == 8);
    draft->op.in.mode = (uint32_t)(kb_is_wide(l, b) | kb_is_wide(l, c) << 1);
    draft->op.detail = form;
    return old;
}

/* Reads a kernel's parameter, if that is what the operand names. */
static bool load_param(kb_lowering *l, const kb_ptx_operand *address, unsigned size, unsigned count,
                       kb_reg *out)
{
    const kb_ptx_variable *v =
        address->kind == KB_OPERAND_ADDRESS ? address->items->variable : NULL;
    if (!v || !kb_is_kernel_param(l, v)) return false;
    uint64_t offset = address->bits + address->items->bits;
    if (offset > v->size || (uint64_t)size * count > v->size - offset ||
        v->offset + offset >= 1 << 24)
        return false;
    for (unsigned i = 0; i < count; i++)
        out[i] = kb_emit_invariant(l, kb_step_param,
                                   ((uint32_t)(v->offset + offset) + i * size) * 16 + size,
                                   size == 8, false);
    return true;
}

static void lower_load_or_store(kb_lowering *l)
{
    bool is_store = kb_is(l, "st");
    if (is_store && kb_take(l, "async")) {
        kb_lower_async_store(l);
        return;
    }
    kb_access access = take_modifiers(l);
    unsigned count;
    kb_ptx_type type = kb_take_items(l, &count);
    unsigned size = type.bits * type.count / 8;
    const kb_ptx_operand *address = kb_operand(l, !is_store), *items = kb_operand(l, is_store);
    kb_reg values[MOST_ITEMS];
    uint32_t offset;
    kb_require(l, size && size <= 8);
    if (is_store || !load_param(l, address, size, count, values)) {
        if (kb_is_in_frame(l, address, size, count, &offset))
            access = (kb_access){KB_PTX_LOCAL, .offset = offset};
        else
            access = kb_with_address(l, access, address);
        for (size_t i = 0; is_store && i < count; i++)
            values[i] = kb_read(l, kb_item(l, items, i), type);
        is_store ? kb_store(l, access, size, count, values)
                 : kb_load(l, access, size, count, values);
    }
    /* What was loaded is already extended with zeros. */
    if (size < 4 && type.kind != KB_PTX_SIGNED) type = KB_B32;
    for (size_t i = 0; !is_store && i < count; i++)
        kb_write(l, kb_item(l, items, i), type, values[i]);
}

static void lower_fence(kb_lowering *l)
{
    if (kb_take(l, "proxy")) {
        kb_lower_nothing(l);
        return;
    }
    while (kb_take(l, "gl mbarrier_init sync_restrict::*")) continue;
    kb_emit_fence(l, kb_take_ordering(l).is_for_block);
}

void kb_lower_nothing(kb_lowering *l)
{
    while (kb_take(l, "*")) continue;
}

static void lower_policy(kb_lowering *l)
{
    kb_lower_nothing(l);
    kb_output(l, KB_B64, kb_wide(l, 0));
}

const kb_lowerer kb_memory_lowerers[] = {
    {"mov", kb_lower_mov},
    {"alloca", kb_lower_alloca},
    {"stacksave stackrestore", kb_lower_stack_pointer},
    {"cvta", kb_lower_cvta},
    {"isspacep", kb_lower_isspacep},
    {"mapa getctarank", kb_lower_mapa},
    {"ld ldu st", lower_load_or_store},
    {"fence membar", lower_fence},
    {"prefetch prefetchu applypriority discard", kb_lower_nothing},
    {"createpolicy", lower_policy},
    {"cp", kb_lower_cp},
    {"mbarrier", kb_lower_mbarrier},
    {"tex tld4", kb_lower_texture},
    {"suld sust", kb_lower_surface},
    {NULL},
};
