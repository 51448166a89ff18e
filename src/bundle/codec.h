/* A codec either writes or reads, so that one function describes a format in both directions. Each
 * kb_codec_TYPE function and KB_CODE macro writes the field that it is given, or fills it in. */
#pragma once

#include "base/hash.h"
#include "base/reader.h"
#include "base/text.h"

typedef struct kb_codec {
    kb_arena *arena;
    bool writing;
    kb_text out;
    kb_reader in;     /* Strings and bytes that are read point into this input. */
    uint32_t version; /* The format version of the record being read. */
} kb_codec;

/* kb_codec_writer starts a record. kb_codec_seal ends it and fills in the header before the
 * content: the magic (8 bytes), the version (4), the content's size (8) and its hash (16). */
kb_codec kb_codec_writer(kb_arena *arena);
kb_bytes kb_codec_seal(kb_codec *codec, const char magic[8], uint32_t version);
static inline bool kb_codec_has_magic(kb_bytes bytes, const char magic[8])
{
    return bytes.size >= 8 && !memcmp(bytes.data, magic, 8);
}

/* Validates the record at the start of `*bytes`, makes `out` a reader of its content, and advances
 * `*bytes`. The record's version may be any up to `version`. */
kb_error *kb_codec_open(kb_arena *arena, kb_bytes *bytes, const char magic[8], uint32_t version,
                        kb_codec *out);

uint64_t kb_codec_number(kb_codec *codec, uint64_t value);
void kb_codec_string(kb_codec *codec, const char **string);
void kb_codec_strings(kb_codec *codec, kb_strings *strings);
void kb_codec_hash(kb_codec *codec, kb_hash *hash);
void kb_codec_bytes(kb_codec *codec, kb_bytes *bytes);
void *kb_codec_items(kb_codec *codec, size_t *count, size_t size); /* For KB_CODE_LIST. */

/* Writes or reads an integer. Writing never assigns to `field`, which other threads may read. */
#define KB_CODE_NUMBER(codec, field)                                    \
    ((codec)->writing ? (void)kb_codec_number(codec, (uint64_t)(field)) \
                      : (void)((field) = (__typeof__(field))kb_codec_number(codec, 0)))
/* Writes or reads a list's count, and allocates when reading. The caller then handles each item. */
#define KB_CODE_LIST(codec, list)                     \
    ((codec)->writing                                 \
         ? (void)kb_codec_number(codec, (list).count) \
         : (void)((list).items = kb_codec_items(codec, &(list).count, sizeof(*(list).items))))
