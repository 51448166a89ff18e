#include "bundle/codec.h"

enum { HEADER_SIZE = 36 };

kb_codec kb_codec_writer(kb_arena *arena)
{
    kb_codec codec = {.arena = arena, .writing = true, .out = kb_text_new(arena)};
    kb_text_add(&codec.out, (char[HEADER_SIZE]){0}, HEADER_SIZE);
    return codec;
}

static unsigned char *put(unsigned char *at, uint64_t value, int size)
{
    for (; size; size--, value >>= 8) *at++ = value & 0xff;
    return at;
}

kb_bytes kb_codec_seal(kb_codec *codec, const char magic[8], uint32_t version)
{
    unsigned char *start = (unsigned char *)codec->out.data;
    size_t size = codec->out.size - HEADER_SIZE;
    kb_hash hash = kb_hash_bytes(start + HEADER_SIZE, size);
    memcpy(start, magic, 8);
    put(put(put(put(start + 8, version, 4), size, 8), hash.low, 8), hash.high, 8);
    return (kb_bytes){start, codec->out.size};
}

kb_error *kb_codec_open(kb_arena *arena, kb_bytes *bytes, const char magic[8], uint32_t version,
                        kb_codec *out)
{
    if (!kb_codec_has_magic(*bytes, magic))
        return kb_errorf(KB_ERR_VALUE, "it is damaged, or not in kernbind's format");
    kb_reader reader = kb_reader_at(*bytes, 8);
    uint64_t found = kb_read_uint(&reader, 4), size = kb_read_uint(&reader, 8);
    if (!reader.failed && found > version)
        return kb_errorf(KB_ERR_VALUE,
                         "its format is version %u, and this kernbind reads %u; it was written by "
                         "a newer kernbind, so upgrade kernbind",
                         (unsigned)found, version);
    kb_hash expected = {.low = kb_read_uint(&reader, 8)};
    expected.high = kb_read_uint(&reader, 8);
    kb_bytes content = kb_read_bytes(&reader, size);
    if (reader.failed) return kb_errorf(KB_ERR_VALUE, "it is damaged: it is cut short");
    if (!found || !kb_hash_equal(expected, kb_hash_bytes(content.data, content.size)))
        return kb_errorf(KB_ERR_VALUE, "it is damaged: the checksum does not match");
    *out = (kb_codec){.arena = arena, .in = kb_reader_at(content, 0), .version = (uint32_t)found};
    *bytes = (kb_bytes){bytes->data + reader.at, bytes->size - reader.at};
    return NULL;
}

uint64_t kb_codec_number(kb_codec *codec, uint64_t value)
{
    if (!codec->writing) return kb_read_leb128(&codec->in, false);
    uint64_t rest = value;
    do {
        unsigned char byte = (unsigned char)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
        kb_text_add(&codec->out, &byte, 1);
    } while (rest >>= 7);
    return value;
}

void kb_codec_string(kb_codec *codec, const char **string)
{
    if (codec->writing)
        kb_text_add(&codec->out, *string, strlen(*string) + 1);
    else
        *string = kb_read_string(&codec->in);
}

void kb_codec_strings(kb_codec *codec, kb_strings *strings)
{
    KB_CODE_LIST(codec, *strings);
    KB_EACH (string, *strings) kb_codec_string(codec, string);
}

void kb_codec_hash(kb_codec *codec, kb_hash *hash)
{
    KB_CODE_NUMBER(codec, hash->low);
    KB_CODE_NUMBER(codec, hash->high);
}

void kb_codec_bytes(kb_codec *codec, kb_bytes *bytes)
{
    uint64_t size = kb_codec_number(codec, bytes->size);
    if (codec->writing)
        kb_text_add(&codec->out, bytes->data, size);
    else
        *bytes = kb_read_bytes(&codec->in, size);
}

void *kb_codec_items(kb_codec *codec, size_t *count, size_t size)
{
    KB_CODE_NUMBER(codec, *count);
    if (*count > codec->in.bytes.size - codec->in.at) { /* Each item takes a byte at least. */
        codec->in.failed = true;
        *count = 0;
    }
    return kb_alloc(codec->arena, *count, size);
}
