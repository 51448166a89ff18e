/* The addresses of a routine's variables, and the layout of its frame in local memory.
 *
 * The compiler puts all of a routine's local arrays in one variable, the depot, and takes each
 * one's address by adding its offset to a stack pointer. Those offsets cut the depot into objects,
 * and each object gets an address far from the others. */
#include <stdlib.h>

#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"

enum { OBJECT_GAP = 256, STACK_SIZE = 16 << 10 }; /* A GPU's stack has 1 KiB by default. */

static bool is_stack_pointer(const kb_lowering *l, const kb_ptx_operand *operand)
{
    return operand->kind == KB_OPERAND_REGISTER && l->is_stack_pointer[operand->number];
}

bool kb_names_local_object(const kb_lowering *l, const kb_ptx_instruction *in, uint64_t *out_offset)
{
    const kb_ptx_operand *operands = in->operands.items;
    if (!l->depot || in->operands.count != 3 || !is_stack_pointer(l, &operands[1]) ||
        operands[2].kind != KB_OPERAND_INTEGER || !kb_equal(in->opcode, "add.u64"))
        return false;
    return (*out_offset = operands[2].bits) < l->depot->size;
}

/* The compiler sets its two stack pointers first, and never changes them. */
static void find_stack_pointers(kb_lowering *l)
{
    l->is_stack_pointer = kb_alloc(&l->scratch, l->body.registers.count, sizeof(bool));
    KB_EACH (in, l->body.instructions) {
        const kb_ptx_operand *operands = in->operands.items;
        if (in->guard || in->operands.count != 2 || operands->kind != KB_OPERAND_REGISTER) return;
        const kb_ptx_variable *v = operands[1].variable;
        if (!l->depot && kb_equal(in->opcode, "mov.u64") && v && v->space == KB_PTX_LOCAL &&
            v->is_in_body && !operands[1].bits && kb_starts_with(v->name, "__local_depot"))
            l->depot = v;
        else if (!kb_equal(in->opcode, "cvta.local.u64") || !is_stack_pointer(l, &operands[1]))
            return;
        l->is_stack_pointer[operands->number] = true;
    }
}

/* An object's address and its offset are equal modulo OBJECT_GAP, so they are aligned alike. */
static uint32_t add_object(kb_lowering *l, uint32_t offset, size_t size)
{
    kb_routine_code *code = l->code;
    uint32_t address = code->local_span + OBJECT_GAP + offset % OBJECT_GAP;
    KB_APPEND(kb_lowering_arena(l), code->objects, {address, offset, (uint32_t)size});
    code->local_span = (uint32_t)kb_round_up(address + size, OBJECT_GAP);
    return address;
}

static uint32_t add_depot(kb_lowering *l, uint32_t offset)
{
    size_t size = l->depot->size, first = l->code->objects.count;
    bool *ends = kb_alloc(&l->scratch, size + 1, sizeof *ends);
    uint64_t start;
    KB_EACH (in, l->body.instructions)
        if (kb_names_local_object(l, in, &start)) ends[start] = true;
    start = 0;
    for (size_t end = 1; end <= size; end++) {
        if (!ends[end] && end < size) continue;
        add_object(l, offset + (uint32_t)start, end - start);
        start = end;
    }
    return size ? l->code->objects.items[first].address : 0;
}

static size_t end_of(const kb_ptx_variables *variables, size_t first, size_t end)
{
    size_t most = 0;
    for (size_t i = first; i < end; i++) {
        const kb_ptx_variable *v = variables->items[i];
        if (v->space == KB_PTX_PARAM && v->offset + v->size > most) most = v->offset + v->size;
    }
    return kb_round_up(most, 16);
}

kb_error *kb_lay_out_variables(kb_lowering *l)
{
    const kb_ptx_routine *ptx = l->routine->ptx;
    const kb_ptx_variables *all = &l->body.variables;
    size_t results = ptx->results.count, signature = results + ptx->params.count;
    size_t params = end_of(all, 0, results),
           calls = ptx->is_kernel ? 0 : params + end_of(all, results, signature),
           end = calls + end_of(all, signature, all->count);
    l->places = kb_alloc(&l->scratch, all->count, sizeof *l->places);
    find_stack_pointers(l);
    for (size_t i = 0; i < all->count && end <= KB_MOST_LOCAL; i++) {
        const kb_ptx_variable *v = all->items[i];
        kb_variable_place *place = &l->places[i];
        if (v->space == KB_PTX_PARAM) {
            if (i < signature && ptx->is_kernel) continue;
            place->offset = (uint32_t)(v->offset + (i < results     ? 0
                                                    : i < signature ? params
                                                                    : calls));
            if (i < signature) place->address = add_object(l, place->offset, v->size);
        } else if (v->space == KB_PTX_LOCAL) {
            place->offset = (uint32_t)kb_round_up(end, kb_least(v->alignment, OBJECT_GAP));
            if ((end = place->offset + v->size) > KB_MOST_LOCAL) break;
            place->address =
                v == l->depot ? add_depot(l, place->offset) : add_object(l, place->offset, v->size);
        } else if (v->space != KB_PTX_REG) {
            KB_TRY(kb_place_variable(l->routine->unit, v, &place->area));
            KB_TRY(kb_initialize_variable(l->routine->unit, v, place->area));
        }
    }
    KB_EACH (in, l->body.instructions) {
        if (l->stack_address || end > KB_MOST_LOCAL || !kb_equal(in->name, "alloca")) continue;
        l->stack_address = add_object(l, (uint32_t)kb_round_up(end, OBJECT_GAP), STACK_SIZE);
        end = kb_round_up(end, OBJECT_GAP) + STACK_SIZE;
    }
    if (end > KB_MOST_LOCAL)
        return kb_errorf(KB_ERR_UNSUPPORTED, "a thread needs over %d KiB of local memory",
                         KB_MOST_LOCAL >> 10);
    l->code->params_offset = (uint32_t)params;
    l->code->local_size = (uint32_t)kb_round_up(end, 16);
    return NULL;
}

kb_reg kb_local_address(kb_lowering *l, uint64_t address)
{
    return l->routine->ptx->is_kernel
               ? kb_wide(l, address)
               : kb_offset(l, kb_emit_value(l, kb_step_frame_address, 0, true), address);
}

uint64_t kb_depot_distance(const kb_lowering *l, uint64_t offset)
{
    const kb_variable_place *depot = &l->places[l->depot->number];
    KB_EACH (object, l->code->objects)
        if (object->offset == depot->offset + offset && object->size)
            return object->address - depot->address;
    return offset;
}

void kb_note_shared(kb_lowering *l, const kb_emu_area *area)
{
    KB_EACH (known, l->code->shared)
        if (*known == area) return;
    KB_APPEND(kb_lowering_arena(l), l->code->shared, area);
}

bool kb_is_kernel_param(const kb_lowering *l, const kb_ptx_variable *v)
{
    const kb_ptx_routine *ptx = l->routine->ptx;
    return ptx->is_kernel && v->is_in_body && v->number < ptx->params.count;
}

kb_reg kb_address_of(kb_lowering *l, const kb_ptx_variable *v, uint64_t offset)
{
    if (kb_is_kernel_param(l, v))
        return kb_offset(l, kb_emit_invariant(l, kb_step_params_address, 0, true, false),
                         v->offset + offset);
    if (v->space >= KB_PTX_LOCAL) {
        if (!l->places[v->number].address) kb_refuse(l);
        return kb_local_address(l, l->places[v->number].address + offset);
    }
    const kb_emu_area *area =
        v->is_in_body ? l->places[v->number].area : l->routine->unit->variables[v->number];
    if (!area)
        kb_refuse_for(l, kb_format(&l->scratch, "a use of %s, which no file defines", v->name));
    if (area->kind == KB_EMU_SHARED) kb_note_shared(l, area);
    return kb_wide(l, area->start + offset);
}

bool kb_is_in_frame(kb_lowering *l, const kb_ptx_operand *address, size_t size, size_t count,
                    uint32_t *out_offset)
{
    if (address->kind != KB_OPERAND_ADDRESS) return false;
    const kb_ptx_variable *v =
        is_stack_pointer(l, address->items) ? l->depot : address->items->variable;
    uint64_t offset = address->bits + address->items->bits;
    if (!v || v->space < KB_PTX_LOCAL || kb_is_kernel_param(l, v) || offset > v->size ||
        size * count > v->size - offset)
        return false;
    *out_offset = l->places[v->number].offset + (uint32_t)offset;
    return *out_offset % kb_least(size, 4) == 0;
}
