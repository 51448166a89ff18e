#include "source/decode.h"

#include "base/os.h"
#include "source/lexer.h"

/* Returns the encoding of UTF-16 or UTF-32 text, from its byte-order mark; NULL for other text.
 * UTF-16 may lack the mark: its first character is then ASCII, whose zero byte shows the order. */
static const char *wide_encoding(kb_bytes bytes)
{
    if (bytes.size < 2) return NULL;
    const unsigned char *b = bytes.data;
    if (bytes.size >= 4 && !memcmp(b, "\xff\xfe\0\0", 4)) return "UTF-32LE";
    if (bytes.size >= 4 && !memcmp(b, "\0\0\xfe\xff", 4)) return "UTF-32BE";
    if (!memcmp(b, "\xff\xfe", 2) || (b[0] && !b[1])) return "UTF-16LE";
    return !memcmp(b, "\xfe\xff", 2) || (!b[0] && b[1]) ? "UTF-16BE" : NULL;
}

static size_t odd_space(const char *at, bool utf8)
{
    /* 0xa0 is Latin-1's no-break space, and 0xa1 is each half of GBK's wide space. */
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

/* A GBK, Big5 or Shift JIS character can end in 0x5c, a backslash. At the end of a line, even
 * before blanks, a compiler would read that byte as a line continuation, so it becomes '?'. */
static void hide_false_continuation(const char *text, char *line_end)
{
    char *last = line_end - 1;
    while (last > text && (*last == ' ' || *last == '\t')) last--;
    if (last == text || *last != '\\' || (unsigned char)last[-1] < 0x80) return;
    bool in_comment = false;
    for (const char *at = last; at > text && *at != '\n'; at--)
        in_comment |= at[0] == '/' && at[-1] == '/';
    /* Outside a comment, 0xa0 is Latin-1's no-break space before a real continuation. */
    if (in_comment || (unsigned char)last[-1] != 0xa0) *last = '?';
}

kb_error *kb_source_decode(kb_arena *arena, const char *path, kb_bytes bytes, const char **out)
{
    const char *encoding = wide_encoding(bytes);
    kb_error *err = encoding ? kb_os_to_utf8(arena, encoding, bytes, &bytes) : NULL;
    if (err) return kb_error_prefix(err, "%s: ", path);
    bool utf8 = kb_is_utf8(bytes.data, bytes.size), ascii = true;
    char *text = kb_alloc(arena, bytes.size + 2, 1);
    size_t size = 0;
    size_t first = bytes.size >= 3 && !memcmp(bytes.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    for (size_t i = first; i < bytes.size; i++) {
        unsigned char byte = bytes.data[i];
        if (!byte)
            return kb_errorf(KB_ERR_COMPILE,
                             "%s has a zero byte, so it is a binary file or UTF-32 with no "
                             "byte-order mark; give CUDA source that is saved as UTF-8",
                             path);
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
