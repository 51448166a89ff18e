#include "source/lexer.h"

#include <stdlib.h>

size_t kb_odd_space(const char *at)
{
    const unsigned char *u = (const unsigned char *)at;
    if (u[0] == 0xc2 && u[1] == 0xa0) return 2;
    if (u[0] == 0xe2 && u[1] == 0x80 && ((u[2] >= 0x80 && u[2] <= 0x8f) || u[2] == 0xaf)) return 3;
    if (u[0] == 0xe3 && u[1] == 0x80 && u[2] == 0x80) return 3;
    return u[0] == 0xef && u[1] == 0xbb && u[2] == 0xbf ? 3 : 0;
}

/* The size of a universal character name, such as \u00f6, at `at`; or 0. */
static size_t escape_size(const char *at)
{
    size_t size = *at != '\\' ? 0 : at[1] == 'u' ? 6 : at[1] == 'U' ? 10 : 0;
    for (size_t i = 2; i < size; i++)
        if (!at[i] || !strchr("0123456789abcdefABCDEF", at[i])) return 0;
    return size;
}

static bool in_word(const char *at)
{
    char lower = (char)(*at | 0x20);
    if ((lower >= 'a' && lower <= 'z') || kb_is_digit(*at) || *at == '_' || *at == '$') return true;
    return (unsigned char)*at >= 0x80 ? !kb_odd_space(at) : escape_size(at);
}

static void advance_to(kb_lexer *lexer, const char *end)
{
    for (; lexer->at < end; lexer->at++) lexer->line += *lexer->at == '\n';
}

static const char *past(const char *from, const char *terminator)
{
    const char *found = strstr(from, terminator);
    return found ? found + strlen(terminator) : from + strlen(from);
}

/* Returns the size of the line continuation at `at`, with any blanks before its '\n'; or 0. */
static size_t splice_size(const char *at)
{
    size_t size = *at == '\\' ? 1 + strspn(at + 1, " \t\v\f") : 0;
    return size && at[size] == '\n' ? size + 1 : 0;
}

static void skip_blanks(kb_lexer *lexer)
{
    for (;;) {
        const char *at = lexer->at;
        if (*at == '\n') {
            lexer->starts_line = true;
            at++;
        } else if (*at == ' ' || (*at >= '\t' && *at <= '\r')) {
            at++;
        } else if (splice_size(at)) {
            at += splice_size(at);
        } else if (*at == '/' && at[1] == '*') {
            at = past(at + 2, "*/");
        } else if (*at == '/' && at[1] == '/') {
            while (*at && *at != '\n') at += splice_size(at) ? splice_size(at) : 1;
        } else if ((unsigned char)*at >= 0x80 && kb_odd_space(at)) {
            at += kb_odd_space(at);
        } else {
            return;
        }
        advance_to(lexer, at);
    }
}

/* An unterminated literal, as in `#error don't`, ends with its line. */
static const char *literal_end(const char *quote)
{
    const char *at = quote + 1;
    while (*at && *at != '\n' && *at != *quote) at += *at == '\\' && at[1] ? 2 : 1;
    return at + (*at == *quote);
}

static const char *raw_literal_end(const char *quote)
{
    char terminator[20] = ")";
    size_t size = strcspn(quote + 1, "( \n");
    if (size > 16 || quote[1 + size] != '(') return literal_end(quote);
    memcpy(terminator + 1, quote + 1, size);
    terminator[1 + size] = '"';
    return past(quote + 1 + size, terminator);
}

static const char *number_end(const char *at)
{
    for (at++;; at++) {
        bool sign = (*at == '+' || *at == '-') && strchr("eEpP", at[-1]);
        if (!in_word(at) && *at != '.' && !sign && !(*at == '\'' && in_word(at + 1))) return at;
    }
}

kb_token kb_lex(kb_lexer *lexer)
{
    skip_blanks(lexer);
    const char *start = lexer->at, *end = start;
    kb_token token = {start, 0, lexer->line, 0, KB_TOKEN_MARK, lexer->starts_line};
    if (!*start) {
        token.kind = KB_TOKEN_END;
    } else if (kb_is_digit(*start) || (*start == '.' && kb_is_digit(start[1]))) {
        token.kind = KB_TOKEN_NUMBER;
        end = number_end(start);
    } else if (in_word(start)) {
        while (in_word(end)) end++;
        bool raw = *end == '"' && kb_word_in(start, (size_t)(end - start), "R u8R uR UR LR");
        token.kind = raw ? KB_TOKEN_LITERAL : KB_TOKEN_WORD;
        if (raw) end = raw_literal_end(end);
    } else if (*start == '"' || *start == '\'') {
        token.kind = KB_TOKEN_LITERAL;
        end = literal_end(start);
    } else if (kb_starts_with(start, "...")) {
        end += 3;
    } else {
        end += kb_starts_with(start, "::") || kb_starts_with(start, "->") ? 2 : 1;
    }
    token.size = (uint32_t)(end - start);
    advance_to(lexer, end);
    lexer->starts_line = false;
    return token;
}

kb_token kb_lex_in_line(kb_lexer *lexer)
{
    kb_lexer ahead = *lexer;
    kb_token token = kb_lex(&ahead);
    if (token.starts_line) return (kb_token){.text = lexer->at, .line = lexer->line};
    *lexer = ahead;
    return token;
}

static char mark_of(const kb_token *token)
{
    return (char)(token->kind == KB_TOKEN_MARK && token->size == 1 ? *token->text : ' ');
}

const kb_token *kb_token_closer(const kb_token *open)
{
    int depth = 0;
    for (; open->kind; open++) {
        char mark = mark_of(open);
        depth += (mark == '(' || mark == '[' || mark == '{') -
                 (mark == ')' || mark == ']' || mark == '}');
        if (!depth) break;
    }
    return open;
}

const kb_token *kb_token_opener(const kb_token *close)
{
    bool angles = mark_of(close) == '>';
    int depth = 0, angle_depth = 0;
    for (; close->kind; close--) {
        char mark = mark_of(close);
        depth += (mark == ')' || mark == ']' || mark == '}') -
                 (mark == '(' || mark == '[' || mark == '{');
        if (angles && !depth) angle_depth += (mark == '>') - (mark == '<');
        if (depth <= 0 && (depth || !angle_depth)) break;
    }
    return close;
}

const kb_token *kb_token_angle_closer(const kb_token *open)
{
    int depth = 1;
    for (const kb_token *at = open + 1; at->kind; at++) {
        char mark = mark_of(at);
        if (strchr(";)]}", mark)) break;
        if (strchr("([{", mark)) at = kb_token_closer(at);
        if (!at->kind) break;
        bool is_operator = at[1].text == at->text + 1 && strchr("<=", mark_of(at + 1));
        if (mark == '<' && at[-1].kind == KB_TOKEN_WORD && !is_operator) depth++;
        if (mark == '>' && !--depth) return at;
    }
    return NULL;
}

static void add_utf8(kb_text *text, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    unsigned char bytes[4] = {(unsigned char)(leads[extra] | code >> (6 * extra))};
    for (int i = 1; i <= extra; i++)
        bytes[i] = (unsigned char)(0x80 | ((code >> (6 * (extra - i))) & 0x3f));
    kb_text_add(text, bytes, (size_t)extra + 1);
}

void kb_token_put(kb_text *text, const kb_token *token)
{
    const char *rest = token->text, *end = kb_token_end(token);
    for (const char *at = rest; token->kind == KB_TOKEN_WORD && at < end; at++) {
        size_t size = escape_size(at);
        if (!size) continue;
        kb_text_add(text, rest, (size_t)(at - rest));
        add_utf8(text, (uint32_t)strtoul(kb_copy(text->arena, at + 2, size - 2), NULL, 16));
        rest = at + size;
    }
    kb_text_add(text, rest, (size_t)(end - rest));
}

char *kb_token_string(kb_arena *arena, const kb_token *token)
{
    kb_text text = kb_text_new(arena);
    kb_token_put(&text, token);
    return text.data;
}

const char *kb_with_ascii_names(kb_arena *arena, const char *source, char escape)
{
    kb_text text = kb_text_new(arena);
    kb_lexer lexer = kb_lexer_new(source);
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        if (token.kind != KB_TOKEN_WORD || !kb_is_utf8(token.text, token.size)) continue;
        for (const char *at = token.text; at < lexer.at;) {
            uint32_t code = (unsigned char)*at++;
            if (code < 0x80) continue;
            kb_text_add(&text, source, (size_t)(at - 1 - source));
            int extra = 1 + (code >= 0xe0) + (code >= 0xf0);
            for (code &= 0x3fU >> extra; extra--;)
                code = code << 6 | ((unsigned char)*at++ & 0x3fU);
            kb_text_printf(&text, code > 0xffff ? "%cU%08x" : "%cu%04x", escape, code);
            source = at;
        }
    }
    kb_text_put(&text, source);
    return text.data;
}

void kb_token_append(kb_text *text, const kb_token *token)
{
    if (text->size && token->text != kb_token_end(token - 1)) kb_text_put(text, " ");
    kb_token_put(text, token);
}

char *kb_tokens_text(kb_arena *arena, const kb_token *first, const kb_token *end)
{
    kb_text text = kb_text_new(arena);
    for (const kb_token *at = first; at < end; at++) kb_token_append(&text, at);
    return text.data;
}
