/* Reads a texture, once the access has been validated. */
#pragma once

#include "guest/table.h"

/* Returns the number of rows in one slice, layer or cube face. */
static inline size_t kb_texture_rows(const kb_guest_texture *t)
{
    return t->height ? t->height : 1;
}

/* Gives four channels, as the bits of floats or of 32-bit integers. */
void kb_texture_sample(const kb_guest_texture *t, const kb_guest_fetch *fetch, unsigned out[4]);
