/* One description of a format serves for both writing and reading it: each function below stores
 * the field it is given, or fills it. */
#pragma once

#include "base/hash.h"
#include "base/reader.h"
#include "base/text.h"

typedef struct kb_codec {
    kb_arena *arena;
    bool writing;
    kb_text out;
    kb_reader in;     /* Strings and bytes that are read point into it. */
    uint32_t version; /* Of what is read. */
} kb_codec;

/* A sealed record is a magic of 8 bytes, a version of 4, the content's size in 8, its hash in 16,
 * and the content. */
kb_codec kb_codec_writer(kb_arena *arena);
kb_bytes kb_codec_seal(kb_codec *codec, const char magic[8], uint32_t version);
static inline bool kb_codec_has_magic(kb_bytes bytes, const char magic[8])
{
    return bytes.size >= 8 && !memcmp(bytes.data, magic, 8);
}

/* Reads the sealed record at the start of `*bytes`, and moves them past it. Its version may be
 * any up to `version`. */
kb_error *kb_codec_open(kb_arena *arena, kb_bytes *bytes, const char magic[8], uint32_t version,
                        kb_codec *out);

uint64_t kb_codec_number(kb_codec *codec, uint64_t value);
void kb_codec_string(kb_codec *codec, const char **string);
void kb_codec_strings(kb_codec *codec, kb_strings *strings);
void kb_codec_hash(kb_codec *codec, kb_hash *hash);
void kb_codec_bytes(kb_codec *codec, kb_bytes *bytes);
void *kb_codec_items(kb_codec *codec, size_t *count, size_t size); /* Only reads. */

/* Writing leaves the field alone, since other threads may be reading it. */
#define KB_CODE_NUMBER(codec, field)                                    \
    ((codec)->writing ? (void)kb_codec_number(codec, (uint64_t)(field)) \
                      : (void)((field) = (__typeof__(field))kb_codec_number(codec, 0)))
/* Codes the count, and makes room when reading. The caller then codes each item. */
#define KB_CODE_LIST(codec, list)                     \
    ((codec)->writing                                 \
         ? (void)kb_codec_number(codec, (list).count) \
         : (void)((list).items = kb_codec_items(codec, &(list).count, sizeof(*(list).items))))
