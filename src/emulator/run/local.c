/* Local memory. As on a GPU, lanes' words are interleaved, so that one address is a row. */
#include "emulator/run/memory.h"

uint32_t kb_local_offset(kb_crew *c, const kb_use *use)
{
    enum { SLACK = 128 }; /* An address this far below an object was meant for it. */
    uint32_t address = (uint32_t)use->address;
    const kb_emu_frame *frame = c->frame;
    while (frame->caller && (address < frame->local_address || !frame->code->objects.count))
        frame = frame->caller;
    const kb_local_object *object = frame->code->objects.items;
    size_t count = frame->code->objects.count;
    if (!count)
        kb_lane_fails(c, use->op, use->lane, KB_ERR_CHECK, "invalid access",
                      "%s a local variable of a call that has returned", kb_verb(use->kind));
    for (uint32_t own = address - frame->local_address; count > 1; count -= count / 2)
        if (object[count / 2].address <= own + SLACK) object += count / 2;
    kb_emu_area area = {KB_LOCAL_WINDOW + frame->local_address + object->address, object->size,
                        KB_EMU_LOCAL};
    if (!kb_area_has(&area, use->address, use->size)) kb_overran(c, use, &area);
    return frame->local_offset + object->offset + (uint32_t)(use->address - area.start);
}

static uint32_t *row_at(const kb_crew *c, size_t offset)
{
    return c->local + offset / 4 * c->width;
}

void kb_move_local(kb_crew *c, size_t lane, size_t offset, void *bytes, size_t size, bool writes)
{
    for (size_t done = 0, part; done < size; done += part, offset += part) {
        char *own = (char *)(row_at(c, offset) + lane) + offset % 4, *other = (char *)bytes + done;
        part = offset % 4 || size - done < 4 ? 1 : 4;
        kb_poke(writes ? own : other, part, kb_peek(writes ? other : own, part));
    }
}

KB_INLINE void write_chunk(uint32_t *to, const uint32_t *from, uint32_t mask)
{
    if (mask == UINT16_MAX)
        memcpy(to, from, KB_CHUNK * sizeof *to);
    else
        KB_EACH_BIT (i, mask) to[i] = from[i];
}

void kb_copy_local(kb_crew *c, kb_lanes lanes, size_t to, size_t from, size_t size)
{
    if ((to | from | size) % 4) {
        char byte;
        KB_EACH_LANE (lane, lanes)
            for (size_t i = 0; i < size; i++) {
                kb_move_local(c, lane, from + i, &byte, 1, false);
                kb_move_local(c, lane, to + i, &byte, 1, true);
            }
        return;
    }
    for (size_t i = 0; i < size; i += 4)
        KB_EACH_BIT (chunk, c->chunks)
            write_chunk(row_at(c, to + i) + chunk * KB_CHUNK,
                        row_at(c, from + i) + chunk * KB_CHUNK, lanes.chunks[chunk]);
}

static void load_item(kb_crew *c, kb_register *to, size_t offset, size_t size)
{
    const uint32_t *low = row_at(c, offset), *high = low + c->width;
    uint32_t shift = offset % 4 * 8, mask = size < 4 ? (1U << 8 * size) - 1 : ~0U;
    void *lanes = kb_set_varying(to);
    KB_EACH_BIT (chunk, c->chunks) {
        size_t first = chunk * KB_CHUNK;
        if (size == 8) {
            KB_VECTOR_LOOP
            for (size_t i = first; i < first + KB_CHUNK; i++)
                ((uint64_t *)lanes)[i] = low[i] | (uint64_t)high[i] << 32;
        } else {
            KB_VECTOR_LOOP
            for (size_t i = first; i < first + KB_CHUNK; i++)
                ((uint32_t *)lanes)[i] = low[i] >> shift & mask;
        }
    }
}

static void store_item(kb_crew *c, const kb_register *from, size_t offset, size_t size)
{
    uint32_t *row = row_at(c, offset), low[KB_CHUNK], high[KB_CHUNK];
    uint32_t shift = offset % 4 * 8, mask = size < 4 ? ((1U << 8 * size) - 1) << shift : ~0U;
    KB_EACH_BIT (chunk, c->chunks) {
        size_t first = chunk * KB_CHUNK;
        if (size == 8) {
            const uint64_t *values = kb_chunk_at(kb_lanes_of(from), first, 8);
            for (size_t i = 0; i < KB_CHUNK; i++)
                low[i] = (uint32_t)values[i], high[i] = (uint32_t)(values[i] >> 32);
            write_chunk(row + c->width + first, high, c->lanes.chunks[chunk]);
        } else {
            const uint32_t *values = kb_chunk_at(kb_lanes_of(from), first, 4);
            for (size_t i = 0; i < KB_CHUNK; i++)
                low[i] = (row[first + i] & ~mask) | (values[i] << shift & mask);
        }
        write_chunk(row + first, low, c->lanes.chunks[chunk]);
    }
}

void kb_access_local(kb_crew *c, const kb_emu_op *op, size_t offset)
{
    const kb_memory_form *form = op->detail;
    for (size_t i = 0; i < form->count; i++, offset += form->size) {
        if (form->kind & KB_WRITES)
            store_item(c, kb_step_input(c, op, 1 + i), offset, form->size);
        else
            load_item(c, kb_step_output(c, op, i), offset, form->size);
    }
}
