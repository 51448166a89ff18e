#include "ptx/scanner.h"

#include <stdlib.h>

#include "base/os.h"

enum { MOST_DEPTH = 100 };

static bool is_word(char c)
{
    return (unsigned char)((c | ' ') - 'a') < 26 || kb_is_digit(c) || c == '_' || c == '$';
}

static const char *past_blanks(const char *at)
{
    for (;;) {
        while (*at == ' ' || (*at >= '\t' && *at <= '\r')) at++;
        if (*at != '/' || (at[1] != '/' && at[1] != '*')) return at;
        const char *end = at[1] == '/' ? strchr(at, '\n') : strstr(at + 2, "*/");
        at = end ? end + (at[1] == '/' ? 1 : 2) : at + strlen(at);
    }
}

static const char *past_string(const char *at)
{
    at += 1 + strcspn(at + 1, "\"\n");
    return at + (*at == '"');
}

static const char *past_number(const char *at)
{
    bool is_decimal = *at != '0' || !at[1] || !strchr("xXfFdDbB", at[1]);
    while (is_word(*at) || (is_decimal && *at == '.') ||
           (is_decimal && (*at == '+' || *at == '-') && (at[-1] | ' ') == 'e'))
        at++;
    return at;
}

void kb_scan_next(kb_scanner *s)
{
    if (s->problem) return;
    const char *at = s->start = past_blanks(s->next);
    if (!*at) {
        s->kind = KB_SCAN_END;
    } else if (kb_is_digit(*at)) {
        s->kind = KB_SCAN_NUMBER, at = past_number(at);
    } else if (is_word(*at) || ((*at == '%' || *at == '.') && is_word(at[1]))) {
        s->kind = *at++ == '.' ? KB_SCAN_DIRECTIVE : KB_SCAN_NAME;
        while (is_word(*at) || (s->kind == KB_SCAN_DIRECTIVE && *at == ':' && at[1] == ':'))
            at += *at == ':' ? 2 : 1;
    } else if (*at == '"') {
        s->kind = KB_SCAN_STRING, at = past_string(at);
    } else {
        s->kind = KB_SCAN_MARK;
        at += 1 + ((at[1] == *at && strchr("<>&|", *at)) || (at[1] == '=' && strchr("<>=!", *at)));
    }
    const char *word = s->start + (s->kind == KB_SCAN_DIRECTIVE);
    s->next = at;
    s->word.size = 0;
    kb_text_add(&s->word, word, (size_t)(at - word));
}

kb_scanner kb_scan_from(kb_arena *arena, const char *text, const char *at)
{
    kb_scanner s = {arena, text, at, at, .word = kb_text_new(arena)};
    kb_scan_next(&s);
    return s;
}

void kb_scan_fail(kb_scanner *s, const char *expected)
{
    if (!s->problem) s->problem = expected;
    s->kind = KB_SCAN_END;
}

kb_error *kb_scan_error(const kb_scanner *s)
{
    if (!s->problem) return NULL;
    size_t line = 1;
    for (const char *at = s->text; at < s->start; at++) line += *at == '\n';
    return kb_errorf(KB_ERR_VALUE, "line %zu of the PTX has '%.*s' in place of %s", line,
                     (int)kb_least(strcspn(s->start, "\n"), 60), s->start, s->problem);
}

bool kb_scan_accept(kb_scanner *s, char mark)
{
    if (!kb_scan_at(s, mark)) return false;
    kb_scan_next(s);
    return true;
}

void kb_scan_expect(kb_scanner *s, char mark)
{
    if (!kb_scan_accept(s, mark)) kb_scan_fail(s, kb_format(s->arena, "'%c'", mark));
}

const char *kb_scan_take(kb_scanner *s, kb_ptx_token kind)
{
    if (s->kind != kind) kb_scan_fail(s, kind == KB_SCAN_STRING ? "a string" : "a name");
    const char *word = kb_copy(s->arena, s->word.data, s->word.size);
    kb_scan_next(s);
    return word;
}

void kb_scan_skip_line(kb_scanner *s)
{
    s->next = s->start + strcspn(s->start, "\n");
    kb_scan_next(s);
}

void kb_scan_skip_past(kb_scanner *s, char mark)
{
    while (s->kind && !kb_scan_at(s, mark)) kb_scan_next(s);
    kb_scan_expect(s, mark);
}

void kb_scan_skip_braces(kb_scanner *s)
{
    if (!kb_scan_at(s, '{')) kb_scan_fail(s, "'{'");
    const char *at = s->next;
    for (size_t open = 1; open && !s->problem;) {
        at += strcspn(at, "{}/\"");
        if (!*at) {
            kb_scan_fail(s, "a block that ends");
        } else if (*at == '"') {
            at = past_string(at);
        } else if (*at == '/') {
            at = past_blanks(at) == at ? at + 1 : past_blanks(at);
        } else {
            open = *at++ == '{' ? open + 1 : open - 1;
        }
    }
    s->next = at;
    kb_scan_next(s);
}

bool kb_scan_deeper(kb_scanner *s)
{
    if (++s->depth > MOST_DEPTH) kb_scan_fail(s, "something less deeply nested");
    return !s->problem;
}

/* ---- Constants. */

static kb_ptx_operand integer(uint64_t bits)
{
    return (kb_ptx_operand){KB_OPERAND_INTEGER, .bits = bits};
}

static kb_ptx_operand literal(kb_scanner *s)
{
    const char *word = s->word.data;
    char *end, prefix = (char)(*word == '0' ? word[1] | ' ' : 0);
    kb_ptx_operand value = integer(0);
    if (prefix == 'f' || prefix == 'd') {
        value.kind = prefix == 'f' ? KB_OPERAND_FLOAT : KB_OPERAND_DOUBLE;
        value.bits = strtoull(word + 2, &end, 16);
    } else if (prefix != 'x' && strpbrk(word, ".eE")) {
        double number = kb_os_parse_double(word, &end);
        value.kind = KB_OPERAND_DOUBLE;
        memcpy(&value.bits, &number, sizeof number);
    } else {
        value.bits = prefix == 'b' ? strtoull(word + 2, &end, 2) : strtoull(word, &end, 0);
        end += *end == 'U';
    }
    if (*end) kb_scan_fail(s, "a number");
    kb_scan_next(s);
    return value;
}

static kb_ptx_operand unary(kb_scanner *s)
{
    if (s->kind == KB_SCAN_NUMBER) return literal(s);
    if (s->kind == KB_SCAN_NAME && kb_equal(s->word.data, "WARP_SZ")) {
        kb_scan_next(s);
        return integer(32);
    }
    char mark = *s->start;
    if (s->kind != KB_SCAN_MARK || !strchr("(+-~!", mark)) kb_scan_fail(s, "a constant");
    if (!kb_scan_deeper(s)) return integer(0);
    kb_scan_next(s);
    kb_ptx_operand value = mark == '(' ? kb_scan_constant(s) : unary(s);
    s->depth--;
    if (mark == '(') kb_scan_expect(s, ')');
    if (value.kind == KB_OPERAND_INTEGER)
        return integer(mark == '-'   ? -value.bits
                       : mark == '~' ? ~value.bits
                       : mark == '!' ? !value.bits
                                     : value.bits);
    if (mark == '~' || mark == '!') kb_scan_fail(s, "an integer");
    if (mark == '-') value.bits ^= value.kind == KB_OPERAND_FLOAT ? 1ULL << 31 : 1ULL << 63;
    return value;
}

static int precedence(const kb_scanner *s)
{
    static const char *const levels[] = {"||",    "&&",        "|",     "^",   "&",
                                         "== !=", "< > <= >=", "<< >>", "+ -", "/ %"};
    if (s->kind != KB_SCAN_MARK || strchr(",;])}", *s->start)) return 0;
    if (*s->start == '*') return KB_COUNT(levels);
    for (int level = 0; level < (int)KB_COUNT(levels); level++)
        if (kb_name_in(s->word.data, levels[level])) return level + 1;
    return 0;
}

static uint64_t combined(kb_scanner *s, char first, char second, uint64_t a, uint64_t b)
{
    int64_t x = (int64_t)a, y = (int64_t)b;
    switch (first) {
    case '|': return second ? a || b : a | b;
    case '&': return second ? a && b : a & b;
    case '^': return a ^ b;
    case '=': return a == b;
    case '!': return a != b;
    case '<': return second == '<' ? a << b % 64 : (uint64_t)(second ? x <= y : x < y);
    case '>': return (uint64_t)(second == '>' ? x >> b % 64 : second ? x >= y : x > y);
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    default:
        if (!b) kb_scan_fail(s, "a divisor that is not 0");
        return !b ? 0 : first == '%' ? a % b : y == -1 ? -a : (uint64_t)(x / y);
    }
}

static kb_ptx_operand binary(kb_scanner *s, int least)
{
    kb_ptx_operand left = unary(s);
    for (int level; (level = precedence(s)) >= least;) {
        char first = s->word.data[0], second = s->word.data[1];
        kb_scan_next(s);
        kb_ptx_operand right = binary(s, level + 1);
        if (left.kind != KB_OPERAND_INTEGER || right.kind != KB_OPERAND_INTEGER)
            kb_scan_fail(s, "arithmetic on integers");
        left.bits = combined(s, first, second, left.bits, right.bits);
    }
    return left;
}

kb_ptx_operand kb_scan_constant(kb_scanner *s)
{
    kb_ptx_operand value = binary(s, 1);
    if (!kb_scan_accept(s, '?') || !kb_scan_deeper(s)) return value;
    kb_ptx_operand if_true = kb_scan_constant(s);
    kb_scan_expect(s, ':');
    kb_ptx_operand if_false = kb_scan_constant(s);
    s->depth--;
    return value.bits ? if_true : if_false;
}

uint64_t kb_scan_integer(kb_scanner *s)
{
    kb_ptx_operand value = kb_scan_constant(s);
    if (value.kind != KB_OPERAND_INTEGER) kb_scan_fail(s, "an integer");
    return value.bits;
}

uint32_t kb_scan_count(kb_scanner *s, uint32_t most)
{
    if (s->kind != KB_SCAN_NUMBER) kb_scan_fail(s, "a number");
    uint64_t count = s->problem ? 0 : literal(s).bits;
    if (count > most) kb_scan_fail(s, "a smaller number");
    return s->problem ? 0 : (uint32_t)count;
}
