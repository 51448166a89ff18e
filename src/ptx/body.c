/* Parses a routine's body, and resolves its names. Braces open scopes, as in inline PTX. */
#include <stdlib.h>

#include "ptx/scanner.h"

enum { MOST_REGISTERS = 1 << 20, MOST_OPERANDS = 256 };

typedef struct binding {
    const char *name;
    struct binding *hidden, *earlier; /* The same name's in an outer scope; the last one made. */
    int depth;
    const kb_ptx_variable *variable;
    uint32_t range;         /* The N of `.reg .b32 %r<N>`; or 0. */
    uint32_t *numbers;      /* For registers: each one's number plus 1, from its first use on. */
    kb_ptx_operand meaning; /* For a label or a list of them. */
} binding;

typedef struct parser {
    kb_scanner s;
    const kb_ptx_unit *unit;
    kb_ptx_body *body;
    kb_map names, places;
    binding *last;
    KB_LIST(kb_ptx_operand *) unresolved; /* A label may be used before it is defined. */
    const kb_ptx_place *place;
    size_t params_end; /* Of the calls' parameters that are in scope. */
} parser;

bool kb_ptx_has(const kb_ptx_instruction *instruction, const char *modifiers)
{
    KB_EACH (modifier, instruction->modifiers)
        if (kb_name_in(*modifier, modifiers)) return true;
    return false;
}

static binding *bind(parser *p, const char *name)
{
    void **slot = kb_map_at(p->s.arena, &p->names, name);
    return *slot = p->last = KB_MAKE(p->s.arena, binding, name, *slot, p->last, p->s.depth);
}

static void declare(parser *p, kb_ptx_variable *v, uint32_t range)
{
    kb_arena *arena = p->s.arena;
    /* A range is bound under its prefix and a '<', since `%r<4>` does not hide `%r`. */
    binding *b = bind(p, range ? kb_format(arena, "%s<", v->name) : v->name);
    b->variable = v;
    b->range = range;
    if (v->space == KB_PTX_REG)
        b->numbers = kb_alloc(arena, (size_t)(range ? range : 1) * v->elements, sizeof(uint32_t));
}

static void read_declaration(parser *p)
{
    kb_scanner *s = &p->s;
    kb_ptx_linkage linkage = kb_scan_at_directive(s, "extern") ? KB_PTX_EXTERN : KB_PTX_INTERNAL;
    kb_ptx_variable qualifiers = kb_scan_qualifiers(s);
    do {
        kb_ptx_variable *v = kb_scan_declarator(s, &qualifiers);
        uint32_t range = 0;
        if (v->space == KB_PTX_REG && kb_scan_accept(s, '<')) {
            range = kb_scan_count(s, MOST_REGISTERS);
            kb_scan_expect(s, '>');
        }
        declare(p, v, range);
        if (v->space == KB_PTX_REG) continue;
        v->linkage = linkage;
        v->is_in_body = true;
        v->number = p->body->variables.count;
        KB_APPEND(s->arena, p->body->variables, v);
        if (v->space != KB_PTX_PARAM) continue;
        v->offset = kb_round_up(p->params_end, v->alignment < 4 ? 4 : v->alignment);
        p->params_end = v->offset + v->size;
    } while (kb_scan_accept(s, ','));
    kb_scan_expect(s, ';');
}

/* Finds the binding of the name at the scanner. For a range, also gives the register's index. */
static const binding *look_up(parser *p, size_t *out_index)
{
    char *name = p->s.word.data, *digits = name + p->s.word.size;
    const binding *exact = kb_map_get(&p->names, name), *range = NULL;
    while (digits > name && kb_is_digit(digits[-1])) digits--;
    size_t index = strtoul(digits, NULL, 10);
    if (*digits) {
        char saved[] = {digits[0], digits[1]};
        digits[0] = '<', digits[1] = 0;
        for (range = kb_map_get(&p->names, name); range && index >= range->range;)
            range = range->hidden;
        memcpy(digits, saved, sizeof saved);
    }
    if (exact && !exact->variable) exact = NULL;
    if (exact && (!range || exact->depth >= range->depth)) return *out_index = 0, exact;
    return *out_index = index, range;
}

static kb_ptx_operand register_of(parser *p, const binding *b, size_t index)
{
    if (!b->numbers[index]) {
        KB_APPEND(p->s.arena, p->body->registers, b->variable->type);
        b->numbers[index] = (uint32_t)p->body->registers.count;
    }
    return (kb_ptx_operand){KB_OPERAND_REGISTER, .number = b->numbers[index] - 1};
}

static kb_ptx_operand read_register(parser *p, const binding *b, size_t index)
{
    static const char axes[] = "xyzwrgba";
    kb_scanner *s = &p->s;
    unsigned elements = b->variable->elements;
    kb_scan_next(s);
    const char *selector = s->kind == KB_SCAN_DIRECTIVE ? kb_scan_take(s, KB_SCAN_DIRECTIVE) : NULL;
    if (elements == 1) {
        kb_ptx_operand operand = register_of(p, b, index);
        operand.name = selector;
        return operand;
    }
    kb_ptx_operand vector = {KB_OPERAND_VECTOR, .count = elements,
                             .items = kb_alloc(s->arena, elements, sizeof vector)};
    for (size_t i = 0; i < elements; i++) vector.items[i] = register_of(p, b, index * elements + i);
    const char *axis = selector ? strchr(axes, *selector) : NULL;
    if (selector && (!axis || (unsigned)(axis - axes) % 4 >= elements))
        kb_scan_fail(s, "an element of the vector");
    return axis && !s->problem ? vector.items[(axis - axes) % 4] : vector;
}

static kb_ptx_operand read_name(parser *p)
{
    kb_scanner *s = &p->s;
    size_t index;
    const binding *b = look_up(p, &index);
    if (b && b->numbers) return read_register(p, b, index);
    const char *name = kb_scan_take(s, KB_SCAN_NAME);
    const kb_ptx_variable *v = b ? b->variable : kb_map_get(&p->unit->variables_by_name, name);
    if (v) {
        kb_ptx_operand address = {KB_OPERAND_VARIABLE, .variable = v};
        if (kb_scan_accept(s, '[')) {
            address.bits = kb_scan_integer(s) * (v->type.bits / 8) * v->elements;
            kb_scan_expect(s, ']');
        }
        if (kb_scan_at(s, '+') || kb_scan_at(s, '-')) address.bits += kb_scan_integer(s);
        return address;
    }
    const kb_ptx_routine *routine = kb_map_get(&p->unit->routines_by_name, name);
    if (routine) return (kb_ptx_operand){KB_OPERAND_ROUTINE, .number = (uint32_t)routine->number};
    if (*name != '%')
        return (kb_ptx_operand){kb_equal(name, "_") ? KB_OPERAND_SINK : KB_OPERAND_NAME,
                                .name = name};
    if (s->kind == KB_SCAN_DIRECTIVE)
        name = kb_format(s->arena, "%s.%s", name, kb_scan_take(s, KB_SCAN_DIRECTIVE));
    return (kb_ptx_operand){KB_OPERAND_SPECIAL, .name = name};
}

static kb_ptx_operand read_operand(parser *p, bool is_call);

/* Reads operands up to `closer`. */
static kb_ptx_operand read_items(parser *p, kb_ptx_operand_kind kind, char closer, bool is_call)
{
    kb_scanner *s = &p->s;
    kb_ptx_operand list = {kind};
    KB_LIST(kb_ptx_operand) items = {0};
    if (!kb_scan_deeper(s)) return list;
    while (s->kind && !kb_scan_at(s, closer) && items.count < MOST_OPERANDS) {
        if (items.count) kb_scan_expect(s, ',');
        KB_APPEND(s->arena, items, read_operand(p, is_call));
        if (kind == KB_OPERAND_ADDRESS && (kb_scan_at(s, '+') || kb_scan_at(s, '-')))
            list.bits = kb_scan_integer(s);
    }
    s->depth--;
    if (!items.count && kind == KB_OPERAND_ADDRESS) kb_scan_fail(s, "an address");
    kb_scan_expect(s, closer);
    KB_EACH (item, items)
        if (item->kind == KB_OPERAND_NAME) KB_APPEND(s->arena, p->unresolved, item);
    list.items = items.items;
    list.count = (uint32_t)items.count;
    return list;
}

static kb_ptx_operand read_single(parser *p, bool is_call)
{
    kb_scanner *s = &p->s;
    if (kb_scan_accept(s, '{')) return read_items(p, KB_OPERAND_VECTOR, '}', false);
    if (kb_scan_accept(s, '[')) return read_items(p, KB_OPERAND_ADDRESS, ']', false);
    if (is_call && kb_scan_accept(s, '(')) return read_items(p, KB_OPERAND_LIST, ')', false);
    const char *start = s->start;
    bool is_inverted = kb_scan_accept(s, '!'), is_negated = !is_inverted && kb_scan_accept(s, '-');
    if (s->kind != KB_SCAN_NAME || kb_equal(s->word.data, "WARP_SZ")) {
        if (start != s->start) s->next = start, kb_scan_next(s);
        return kb_scan_constant(s);
    }
    kb_ptx_operand operand = read_name(p);
    operand.is_inverted = is_inverted;
    operand.is_negated = is_negated;
    return operand;
}

static kb_ptx_operand read_operand(parser *p, bool is_call)
{
    kb_ptx_operand both[2] = {read_single(p, is_call)};
    if (!kb_scan_accept(&p->s, '|')) return *both;
    both[1] = read_single(p, false);
    return (kb_ptx_operand){KB_OPERAND_PAIR, .count = 2,
                            .items = kb_copy(p->s.arena, both, sizeof both)};
}

static void read_label(parser *p, const char *name)
{
    kb_scanner *s = &p->s;
    kb_ptx_operand meaning = {KB_OPERAND_LABEL, .number = (uint32_t)p->body->instructions.count};
    if (kb_scan_at_directive(s, "callprototype calltargets")) {
        kb_scan_skip_past(s, ';');
        return;
    }
    if (kb_scan_at_directive(s, "branchtargets")) {
        KB_LIST(kb_ptx_operand) labels = {0};
        kb_scan_next(s);
        do KB_APPEND(s->arena, labels, {KB_OPERAND_NAME, .name = kb_scan_take(s, KB_SCAN_NAME)});
        while (kb_scan_accept(s, ','));
        kb_scan_expect(s, ';');
        KB_EACH (label, labels) KB_APPEND(s->arena, p->unresolved, label);
        meaning = (kb_ptx_operand){KB_OPERAND_TARGETS, .count = (uint32_t)labels.count,
                                   .items = labels.items};
    }
    bind(p, name)->meaning = meaning;
}

static void read_instruction(parser *p)
{
    kb_scanner *s = &p->s;
    kb_ptx_instruction in = {.place = p->place};
    if (kb_scan_accept(s, '@')) {
        kb_ptx_operand guard = read_single(p, false);
        in.guard = kb_copy(s->arena, &guard, sizeof guard);
    }
    in.name = kb_scan_take(s, KB_SCAN_NAME);
    if (!in.guard && kb_scan_accept(s, ':')) {
        read_label(p, in.name);
        return;
    }
    while (s->kind == KB_SCAN_DIRECTIVE && in.modifiers.count < KB_PTX_MOST_MODIFIERS)
        KB_APPEND(s->arena, in.modifiers, kb_scan_take(s, KB_SCAN_DIRECTIVE));
    in.opcode = in.modifiers.count
                    ? kb_format(s->arena, "%s.%s", in.name, kb_joined(s->arena, &in.modifiers, "."))
                    : in.name;
    kb_ptx_operand operands = read_items(p, KB_OPERAND_LIST, ';', kb_equal(in.name, "call"));
    in.operands.items = operands.items;
    in.operands.count = operands.count;
    KB_APPEND(s->arena, p->body->instructions, in);
}

static const char *read_position(kb_scanner *s, kb_ptx_place *out)
{
    kb_scan_next(s);
    out->file = kb_scan_count(s, UINT32_MAX);
    out->line = kb_scan_count(s, UINT32_MAX);
    out->column = kb_scan_count(s, UINT32_MAX);
    return kb_format(s->arena, "%x %x %x", out->file, out->line, out->column);
}

/* Reads `.loc 2 15 3, function_name label, inlined_at 1 9 2`. The call's own .loc came earlier. */
static void read_place(parser *p)
{
    kb_scanner *s = &p->s;
    kb_ptx_place *place = KB_NEW(s->arena, kb_ptx_place), call;
    const char *key = read_position(s, place);
    if (kb_scan_at(s, ',')) {
        while (s->kind && !kb_equal(s->word.data, "inlined_at")) kb_scan_next(s);
        place->caller = kb_map_get(&p->places, read_position(s, &call));
        if (!place->caller) place->caller = kb_copy(s->arena, &call, sizeof call);
    }
    p->place = *kb_map_at(s->arena, &p->places, key) = place;
}

static void read_scope(parser *p)
{
    kb_scanner *s = &p->s;
    const binding *outer = p->last;
    size_t kept = p->unresolved.count, params_end = p->params_end;
    kb_scan_expect(s, '{');
    while (kb_scan_deeper(s) && s->kind && !kb_scan_at(s, '}')) {
        if (kb_scan_at(s, '{'))
            read_scope(p);
        else if (kb_scan_at_directive(s, "loc"))
            read_place(p);
        else if (kb_scan_at_directive(s, "pragma"))
            kb_scan_skip_past(s, ';');
        else if (!kb_scan_accept(s, ';'))
            (s->kind == KB_SCAN_DIRECTIVE ? read_declaration : read_instruction)(p);
        s->depth--;
    }
    for (size_t i = kept, count = p->unresolved.count; i < count; i++) {
        kb_ptx_operand *operand = p->unresolved.items[i];
        const binding *b = kb_map_get(&p->names, operand->name);
        if (b && b->depth == s->depth && !b->variable)
            *operand = b->meaning;
        else
            p->unresolved.items[kept++] = operand;
    }
    s->depth--;
    p->unresolved.count = kept;
    p->params_end = params_end;
    for (; p->last != outer; p->last = p->last->earlier)
        *kb_map_at(s->arena, &p->names, p->last->name) = p->last->hidden;
    kb_scan_expect(s, '}');
}

kb_error *kb_ptx_read_body(kb_arena *arena, const kb_ptx_unit *unit, const kb_ptx_routine *routine,
                           kb_ptx_body *out)
{
    parser p = {kb_scan_from(arena, unit->text, routine->body), unit, out};
    *out = (kb_ptx_body){0};
    KB_EACH (result, routine->results) KB_APPEND(arena, out->variables, *result);
    KB_EACH (param, routine->params) KB_APPEND(arena, out->variables, *param);
    KB_EACH (variable, out->variables) declare(&p, *variable, 0);
    read_scope(&p);
    KB_APPEND(arena, out->instructions, {"ret", "ret", .place = p.place});
    return kb_scan_error(&p.s);
}
