/* Texture and surface accesses, which the back end performs a lane at a time. */
#include "emulator/run/steps.h"

enum { HANDLE, LAYER, COORDINATES, VALUES = COORDINATES + 3 };

const kb_emu_op *kb_step_fetch(kb_crew *c, const kb_emu_op *op)
{
    kb_guest_fetch fetch = *(const kb_guest_fetch *)op->detail;
    size_t size = op->in.mode, width = size == 8 ? 8 : 4;
    KB_EACH_LANE (lane, c->lanes) {
        unsigned words[4] = {0};
        fetch.texture = kb_lane(kb_step_input(c, op, HANDLE), lane, true);
        fetch.layer = (int)kb_lane(kb_step_input(c, op, LAYER), lane, false);
        for (size_t i = 0; i < 3; i++)
            fetch.index[i] = (int)kb_lane(kb_step_input(c, op, COORDINATES + i), lane, false);
        for (size_t i = VALUES; i < op->in_count; i++)
            kb_poke((char *)words + (i - VALUES) * size, size,
                    kb_lane(kb_step_input(c, op, i), lane, size == 8));
        kb_error *err = c->worker->grid->launch->host->fetch(&fetch, words);
        if (err) kb_fail(c->worker, err);
        for (size_t i = 0; i < op->out_count; i++)
            kb_poke((char *)kb_set_varying(kb_step_output(c, op, i)) + lane * width, width,
                    kb_peek((char *)words + i * size, size));
    }
    return op + 1;
}
