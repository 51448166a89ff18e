#include "backend/stream_set.h"

#include <stdatomic.h>

static _Atomic(kb_stream_slot *) newest;

void kb_stream_slot_add(kb_stream_slot *slot)
{
    static kb_stream_set last_bit = KB_STREAM_SET_DEFAULT;
    if (slot->device.backend->is_idle) {
        if (slot->handle && last_bit != KB_STREAM_SET_UNKNOWN) last_bit <<= 1;
        slot->bit = slot->handle ? last_bit : KB_STREAM_SET_DEFAULT;
    }
    slot->next = atomic_load(&newest);
    atomic_store(&newest, slot);
}

kb_stream_slot *kb_stream_slots(void) { return atomic_load(&newest); }

bool kb_stream_slot_is_idle(const kb_stream_slot *slot)
{
    const kb_backend *backend = slot->device.backend;
    kb_scope scope = {slot->device.ordinal, slot->handle};
    if (!slot->bit || kb_device_is_unused(slot->device)) return true;
    if (!kb_succeeded(backend->enter(&scope))) return false;
    bool is_idle = backend->is_idle(&scope);
    backend->leave(&scope);
    return is_idle;
}

kb_stream_set kb_stream_set_busy(kb_stream_set streams)
{
    kb_stream_set busy = streams & KB_STREAM_SET_UNKNOWN;
    for (const kb_stream_slot *slot = kb_stream_slots(); slot && busy != streams; slot = slot->next)
        if ((slot->bit & streams & ~busy) && !kb_stream_slot_is_idle(slot)) busy |= slot->bit;
    return busy;
}

static kb_error *wait_for(kb_device device, void *handle, bool whole_device)
{
    kb_scope scope = {device.ordinal, handle};
    if (kb_device_is_unused(device)) return NULL;
    KB_TRY(device.backend->enter(&scope));
    kb_error *err = device.backend->wait(&scope, whole_device);
    device.backend->leave(&scope);
    return err;
}

kb_error *kb_stream_set_wait(kb_stream_set streams, kb_device device)
{
    for (const kb_stream_slot *slot = kb_stream_slots(); slot && streams; slot = slot->next)
        if (slot->bit & streams) KB_TRY(wait_for(slot->device, slot->handle, false));
    return streams & KB_STREAM_SET_UNKNOWN ? wait_for(device, NULL, true) : NULL;
}

kb_error *kb_stream_set_order(kb_stream_set streams, const kb_scope *scope)
{
    for (const kb_stream_slot *slot = kb_stream_slots(); slot; slot = slot->next)
        if ((slot->bit & streams) && slot->device.ordinal == scope->ordinal &&
            slot->handle != scope->stream)
            KB_TRY(slot->device.backend->order(slot->handle, scope->stream));
    return NULL;
}
