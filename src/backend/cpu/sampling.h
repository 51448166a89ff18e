/* Reading a texture, once the access is known to suit it. */
#pragma once

#include "guest/table.h"

/* The rows of one slice, layer or face. */
static inline size_t kb_texture_rows(const kb_guest_texture *t)
{
    return t->height ? t->height : 1;
}

/* Gives four channels, as the bits of floats or of 32-bit integers. */
void kb_texture_sample(const kb_guest_texture *t, const kb_guest_fetch *fetch, unsigned out[4]);
