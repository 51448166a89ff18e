#include "backend/stream_set.h"

#include <stdatomic.h>

static _Atomic(kb_lane *) newest;

void kb_lane_add(kb_lane *lane)
{
    static kb_lanes last_bit = KB_LANES_DEFAULT;
    if (lane->device.backend->is_idle) {
        if (lane->handle && last_bit != KB_LANES_UNKNOWN) last_bit <<= 1;
        lane->bit = lane->handle ? last_bit : KB_LANES_DEFAULT;
    }
    lane->next = atomic_load(&newest);
    atomic_store(&newest, lane);
}

kb_lane *kb_lanes_first(void) { return atomic_load(&newest); }

bool kb_lane_is_idle(const kb_lane *lane)
{
    const kb_backend *backend = lane->device.backend;
    kb_scope scope = {lane->device.ordinal, lane->handle};
    if (!lane->bit || kb_device_is_unused(lane->device)) return true;
    kb_error *err = backend->enter(&scope);
    kb_error_free(err);
    if (err) return false;
    bool is_idle = backend->is_idle(&scope);
    backend->leave(&scope);
    return is_idle;
}

kb_lanes kb_lanes_busy(kb_lanes lanes)
{
    kb_lanes busy = lanes & KB_LANES_UNKNOWN;
    for (const kb_lane *lane = kb_lanes_first(); lane && busy != lanes; lane = lane->next)
        if ((lane->bit & lanes & ~busy) && !kb_lane_is_idle(lane)) busy |= lane->bit;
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

kb_error *kb_lanes_wait(kb_lanes lanes, kb_device device)
{
    for (const kb_lane *lane = kb_lanes_first(); lane && lanes; lane = lane->next)
        if (lane->bit & lanes) KB_TRY(wait_for(lane->device, lane->handle, false));
    return lanes & KB_LANES_UNKNOWN ? wait_for(device, NULL, true) : NULL;
}

kb_error *kb_lanes_order(kb_lanes lanes, const kb_scope *scope)
{
    for (const kb_lane *lane = kb_lanes_first(); lane; lane = lane->next)
        if ((lane->bit & lanes) && lane->device.ordinal == scope->ordinal &&
            lane->handle != scope->stream)
            KB_TRY(lane->device.backend->order(lane->handle, scope->stream));
    return NULL;
}
