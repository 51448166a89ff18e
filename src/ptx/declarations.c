/* Types, and declarations of variables with their initial values. */
#include <stdlib.h>

#include "ptx/scanner.h"

#define LARGEST_VARIABLE ((size_t)1 << 40)
enum { LARGEST_VALUE = 1 << 28 };

kb_ptx_type kb_ptx_type_named(const char *name)
{
    static const struct {
        const char *name;
        kb_ptx_type type;
    } special[] = {{"pred", {KB_PTX_PREDICATE, 1, 1}}, {"bf16", {KB_PTX_BFLOAT, 16, 1}},
                   {"bf16x2", {KB_PTX_BFLOAT, 16, 2}}, {"tf32", {KB_PTX_TF32, 32, 1}},
                   {"e4m3", {KB_PTX_E4M3, 8, 1}},      {"e4m3x2", {KB_PTX_E4M3, 8, 2}},
                   {"e5m2", {KB_PTX_E5M2, 8, 1}},      {"e5m2x2", {KB_PTX_E5M2, 8, 2}}};
    static const char letters[] = "busf";
    const char *letter = *name && kb_is_digit(name[1]) ? strchr(letters, *name) : NULL;
    if (!letter) {
        for (size_t i = 0; i < KB_COUNT(special); i++)
            if (kb_equal(name, special[i].name)) return special[i].type;
        return (kb_ptx_type){0};
    }
    char *end;
    unsigned long bits = strtoul(name + 1, &end, 10);
    if (!bits || bits > 128 || (bits & (bits - 1)) || (*end && !kb_equal(end, "x2")))
        return (kb_ptx_type){0};
    return (kb_ptx_type){(kb_ptx_kind)(KB_PTX_BITS + (letter - letters)), (unsigned)bits,
                         *end ? 2 : 1};
}

static size_t size_of(kb_ptx_type type) { return (type.bits * type.count + 7) / 8; }

kb_ptx_variable kb_scan_qualifiers(kb_scanner *s)
{
    static const char *const spaces[] = {"", "global", "const", "shared", "local", "param", "reg"};
    kb_ptx_variable v = {.elements = 1};
    bool is_of_pointee = false;
    while (s->kind == KB_SCAN_DIRECTIVE) {
        const char *word = kb_scan_take(s, KB_SCAN_DIRECTIVE);
        is_of_pointee |= kb_equal(word, "ptr");
        for (size_t i = 0; i < KB_COUNT(spaces) && !v.space; i++)
            if (kb_equal(word, spaces[i])) v.space = (kb_ptx_space)i;
        if (kb_ptx_type_named(word).kind) v.type = kb_ptx_type_named(word);
        if (kb_name_in(word, "texref surfref samplerref")) v.type = kb_ptx_type_named("b64");
        if (kb_name_in(word, "v2 v4")) v.elements = (unsigned)(word[1] - '0');
        if (kb_equal(word, "align")) {
            size_t alignment = kb_scan_count(s, 1 << 20);
            if (alignment & (alignment - 1)) kb_scan_fail(s, "an alignment");
            if (!is_of_pointee) v.alignment = alignment;
        } else if (kb_equal(word, "attribute")) {
            kb_scan_expect(s, '(');
            v.is_managed = kb_scan_at_directive(s, "managed");
            kb_scan_skip_past(s, ')');
        }
    }
    if (v.space == KB_PTX_REG && v.type.bits == 128) v.type.bits = 64, v.elements = 2;
    v.size = size_of(v.type) * v.elements;
    if (!v.space || !v.size) kb_scan_fail(s, "a state space and a type");
    if (!v.alignment) v.alignment = v.size ? v.size : 1;
    return v;
}

uint64_t kb_ptx_constant_as(const kb_ptx_operand *constant, kb_ptx_type type)
{
    union {
        float f;
        uint32_t u;
    } single = {.u = (uint32_t)constant->bits};
    union {
        double f;
        uint64_t u;
    } wide = {.u = constant->bits};
    kb_ptx_operand_kind wanted = type.bits == 32 ? KB_OPERAND_FLOAT : KB_OPERAND_DOUBLE;
    if (type.kind != KB_PTX_FLOAT || type.bits < 32 || constant->kind == wanted)
        return constant->bits;
    if (constant->kind == KB_OPERAND_FLOAT) wide.f = single.f;
    if (constant->kind == KB_OPERAND_INTEGER) wide.f = (double)(int64_t)constant->bits;
    single.f = (float)wide.f;
    return type.bits == 32 ? single.u : wide.u;
}

static bool is_at_call(const kb_scanner *s) { return *s->next == '('; }

/* Reads `name`, `generic(name)` or either with an offset. */
static kb_ptx_relocation read_address(kb_scanner *s)
{
    kb_ptx_relocation found = {.is_generic = is_at_call(s) && kb_equal(s->word.data, "generic")};
    if (found.is_generic) kb_scan_next(s), kb_scan_expect(s, '(');
    found.target = kb_scan_take(s, KB_SCAN_NAME);
    if (found.is_generic) kb_scan_expect(s, ')');
    if (kb_scan_at(s, '+') || kb_scan_at(s, '-')) found.addend = (int64_t)kb_scan_integer(s);
    return found;
}

static void read_element(kb_scanner *s, kb_ptx_variable *v)
{
    size_t size = size_of(v->type);
    uint64_t bits = 0;
    kb_ptx_relocation relocation = {0};
    if (s->kind == KB_SCAN_NUMBER && is_at_call(s)) { /* A mask picks one byte of an address. */
        uint64_t mask = strtoull(kb_scan_take(s, KB_SCAN_NUMBER), NULL, 0);
        kb_scan_expect(s, '(');
        relocation = read_address(s);
        relocation.first_byte = mask ? (size_t)__builtin_ctzll(mask) / 8 : 0;
        relocation.size = 1;
        kb_scan_expect(s, ')');
    } else if (s->kind == KB_SCAN_NAME) {
        relocation = read_address(s);
        relocation.size = kb_least(size, sizeof bits);
    } else {
        kb_ptx_operand constant = kb_scan_constant(s);
        bits = kb_ptx_constant_as(&constant, v->type);
    }
    relocation.offset = v->value.count;
    if (relocation.target) KB_APPEND(s->arena, v->relocations, relocation);
    for (size_t i = 0; i < size; i++, bits >>= 8) KB_APPEND(s->arena, v->value, (uint8_t)bits);
}

/* `strides` has the size of an item at each of the `depth` levels of braces that are left. */
static void read_value(kb_scanner *s, kb_ptx_variable *v, const size_t *strides, size_t depth)
{
    if (!depth || !kb_scan_accept(s, '{')) {
        read_element(s, v);
        return;
    }
    do {
        size_t end = v->value.count + *strides;
        if (end > LARGEST_VALUE) kb_scan_fail(s, "a shorter value");
        read_value(s, v, strides + 1, depth - 1);
        while (s->kind && v->value.count < end) KB_APPEND(s->arena, v->value, 0);
    } while (kb_scan_accept(s, ','));
    kb_scan_expect(s, '}');
}

kb_ptx_variable *kb_scan_declarator(kb_scanner *s, const kb_ptx_variable *qualifiers)
{
    kb_ptx_variable *v = kb_copy(s->arena, qualifiers, sizeof *v);
    size_t lengths[9], strides[KB_COUNT(lengths)], depth = 0;
    v->name = kb_scan_take(s, KB_SCAN_NAME);
    while (depth < KB_COUNT(lengths) - 1 && kb_scan_accept(s, '[')) {
        lengths[depth++] = kb_scan_at(s, ']') ? 0 : kb_scan_integer(s);
        kb_scan_expect(s, ']');
    }
    if (v->elements > 1) lengths[depth++] = v->elements;
    v->size = size_of(v->type);
    for (size_t i = depth; i--;) {
        strides[i] = v->size;
        if (__builtin_mul_overflow(v->size, lengths[i], &v->size) || v->size > LARGEST_VARIABLE)
            kb_scan_fail(s, "a smaller array");
    }
    if (!kb_scan_accept(s, '=')) return v;
    read_value(s, v, strides, depth);
    if (!v->size) v->size = v->value.count;
    if (v->value.count > v->size) kb_scan_fail(s, "a shorter value");
    return v;
}
