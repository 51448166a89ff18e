#include "source/decode.h"

#include "source/lexer.h"

static kb_bytes narrow(kb_arena *arena, kb_bytes wide, size_t width, bool big_endian)
{
    kb_text text = kb_text_new(arena);
    uint32_t high = 0;
    for (size_t at = 0; at + width <= wide.size; at += width) {
        uint32_t code = 0;
        for (size_t i = 0; i < width; i++)
            code = code << 8 | wide.data[at + (big_endian ? i : width - 1 - i)];
        if (code >> 10 == 0xd800 >> 10)
            high = code & 0x3ff;
        else
            kb_add_utf8(&text, code >> 10 == 0xdc00 >> 10 ? 0x10000 + (high << 10) + (code & 0x3ff)
                                                          : code);
    }
    return (kb_bytes){(const unsigned char *)text.data, text.size};
}

/* Wide text starts with a byte-order mark, or else with an ASCII character. */
static kb_bytes to_narrow(kb_arena *arena, kb_bytes bytes)
{
    if (bytes.size < 4) return bytes;
    const unsigned char *b = bytes.data;
    if ((b[0] == 0xff && b[1] == 0xfe) || (b[0] && !b[1]))
        return narrow(arena, bytes, b[2] || b[3] ? 2 : 4, false);
    if ((b[0] == 0xfe && b[1] == 0xff) || !b[0]) return narrow(arena, bytes, b[1] ? 2 : 4, true);
    return bytes;
}

static size_t odd_space(const char *at, bool utf8)
{
    /* Latin-1's no-break space, and each half of GBK's wide one. */
    return utf8 ? kb_odd_space(at) : (unsigned char)*at == 0xa0 || (unsigned char)*at == 0xa1;
}

static const char *with_plain_spaces(kb_arena *arena, const char *text, bool utf8)
{
    kb_text plain = kb_text_new(arena);
    kb_lexer lexer = kb_lexer_new(text);
    while (*text) {
        kb_token token = kb_lex(&lexer);
        while (text < kb_token_end(&token)) {
            size_t size =
                token.kind == KB_TOKEN_LITERAL && text >= token.text ? 0 : odd_space(text, utf8);
            kb_text_add(&plain, size ? " " : text, 1);
            text += size ? size : 1;
        }
    }
    return plain.data;
}

/* GBK, Big5 and Shift JIS characters can end in 0x5c, which is no line continuation. A compiler
 * would take it for one even with blanks after it. */
static void hide_false_continuation(const char *text, char *line_end)
{
    char *last = line_end - 1;
    while (last > text && (*last == ' ' || *last == '\t')) last--;
    if (last == text || *last != '\\' || (unsigned char)last[-1] < 0x80) return;
    bool in_comment = false;
    for (const char *at = last; at > text && *at != '\n'; at--)
        in_comment |= at[0] == '/' && at[-1] == '/';
    /* In code, that is Latin-1's no-break space before a true one. */
    if (in_comment || (unsigned char)last[-1] != 0xa0) *last = '?';
}

kb_error *kb_source_decode(kb_arena *arena, const char *path, kb_bytes bytes, const char **out)
{
    bytes = to_narrow(arena, bytes);
    bool utf8 = kb_is_utf8(bytes.data, bytes.size), ascii = true;
    char *text = kb_alloc(arena, bytes.size + 2, 1);
    size_t size = 0;
    size_t first = bytes.size >= 3 && !memcmp(bytes.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    for (size_t i = first; i < bytes.size; i++) {
        unsigned char byte = bytes.data[i];
        if (!byte) return kb_errorf(KB_ERR_COMPILE, "%s is a binary file, not CUDA source", path);
        if (byte == '\r' && i + 1 < bytes.size && bytes.data[i + 1] == '\n') continue;
        if (byte == '\r' || byte == 0x1a) byte = '\n'; /* 0x1a ends a DOS file. */
        if (byte == '\n' && !utf8 && size) hide_false_continuation(text, text + size);
        ascii = ascii && byte < 0x80;
        text[size++] = (char)byte;
    }
    if (size && text[size - 1] != '\n') text[size] = '\n';
    *out = ascii ? text : with_plain_spaces(arena, text, utf8);
    return NULL;
}
