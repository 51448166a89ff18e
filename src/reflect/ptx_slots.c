#include "reflect/ptx_slots.h"

#include <ctype.h>

#include "reflect/ptx_words.h"

static void note_variables(kb_arena *arena, const char *code, const kb_ptx *ptx,
                           kb_ptx_function *function)
{
    for (word w; (w = next_word(&code)).size;) {
        function->calls_through_pointer |= is(w, ".callprototype .calltargets");
        const kb_ptx_symbol *variable =
            kb_map_get(&ptx->symbols, kb_copy(arena, w.text, strcspn(w.text, "+ \t,;])}")));
        if (!variable || variable->is_kernel) continue;
        bool is_known = false;
        KB_EACH (known, function->variables) is_known |= *known == variable;
        if (!is_known) KB_APPEND(arena, function->variables, variable);
    }
}

kb_ptx_functions kb_ptx_find_functions(kb_arena *arena, const char *text, const kb_ptx *ptx)
{
    kb_ptx_functions found = {0};
    kb_ptx_function function = {0};
    long depth = 0;
    for (const char *line = text; *line; line = next_line(line)) {
        const char *at = line;
        word w = next_word(&at);
        if (is(w, ".visible .weak")) w = next_word(&at);
        if (!depth && is(w, ".entry .func")) {
            word name = function_name(at);
            function = (kb_ptx_function){kb_copy(arena, name.text, name.size), is(w, ".entry")};
        }
        if (!function.name || is(w, ".loc")) continue;
        char *code = kb_copy(arena, line, strcspn(line, "\n")), *comment = strstr(code, "//");
        if (comment) *comment = 0;
        if (depth) note_variables(arena, code, ptx, &function);
        for (at = code; function.name && (at = strpbrk(at, "{};")); at++) {
            depth += (*at == '{') - (*at == '}' && depth);
            if (depth && !function.body) function.body = line + (at - code) + 1;
            if (depth) continue;
            function.end = line + (at - code);
            if (function.body) KB_APPEND(arena, found, function);
            function.name = NULL;
        }
    }
    return found;
}

/* Copies [from, to). With `moves_constants`, each use of the .const space becomes .global. */
static void copy_code(kb_text *out, const char *from, const char *to, bool moves_constants)
{
    static const char space[] = ".const";
    for (const char *at = from; moves_constants && at < to; at++) {
        if (!kb_starts_with(at, space) || !strchr(". \t", at[strlen(space)])) continue;
        const char *start = at;
        while (start > from && !strchr(" \t\n{;", start[-1])) start--;
        word before = {start, (size_t)(at - start)};
        if (before.size && !is(before, "ld cvta cvta.to isspacep")) continue;
        kb_text_add(out, from, (size_t)(at - from));
        kb_text_put(out, is(before, "ld") ? ".global.nc" : ".global");
        at = from = at + strlen(space);
    }
    if (from < to) kb_text_add(out, from, (size_t)(to - from));
}

/* Copies the PTX to the end of `variable`'s declaration, which it returns, and adds its slot. */
static const char *declare_slot(kb_text *out, const char *from, const kb_ptx_symbol *variable,
                                const kb_ptx_slot *slot, bool moves_constants)
{
    const char *end = next_line(variable->after_name);
    copy_code(out, from, slot->is_hollow ? variable->after_name : end, moves_constants);
    if (slot->is_hollow) kb_text_put(out, "[1];\n");
    kb_text_printf(out, ".weak .const .align 8 .u64 %s", slot->name);
    if (!slot->is_hollow) kb_text_printf(out, " = generic(%s)", variable->name);
    kb_text_put(out, ";\n");
    return end;
}

static bool is_in_name(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

/* Whether `w` is an instruction such as `ret`, which has no suffix and so looks like a variable. */
static bool is_instruction(const char *body, word w)
{
    const char *before = w.text;
    while (before > body && strchr(" \t", before[-1])) before--;
    return is(w, "ret call bra exit trap brkpt") && !strchr(",[", before[-1]);
}

/* Copies a function's body, replacing each variable that has a slot by a register loaded from the
 * slot. A name that inline assembly redeclares is renamed too, so it still shadows the variable. */
static void copy_body(kb_text *out, const kb_ptx_function *function, const kb_map *slots,
                      bool moves_constants)
{
    static const char prefix[] = "%kb_";
    KB_EACH (variable, function->variables) {
        const char *name = (*variable)->name;
        const kb_ptx_slot *slot = kb_map_get(slots, name);
        if (slot)
            kb_text_printf(out, "\n.reg .u64 %s%s; ld.const.u64 %s%s, [%s];", prefix, name, prefix,
                           name, slot->name);
    }
    const char *from = function->body;
    for (const char *at = from; at < function->end; at++) {
        word w = {at};
        while (is_in_name(*at)) at++, w.size++;
        KB_EACH (variable, function->variables) {
            const char *name = (*variable)->name;
            if (strlen(name) != w.size || memcmp(name, w.text, w.size) != 0 ||
                !kb_map_get(slots, name) || is_instruction(function->body, w))
                continue;
            copy_code(out, from, w.text, moves_constants);
            kb_text_put(out, prefix);
            from = w.text;
        }
    }
    copy_code(out, from, function->end, moves_constants);
}

const char *kb_ptx_with_slots(kb_arena *arena, const char *text, const kb_map *slots,
                              bool moves_constants)
{
    kb_ptx ptx = kb_ptx_parse(arena, text);
    kb_ptx_functions functions = kb_ptx_find_functions(arena, text, &ptx);
    kb_text out = kb_text_new(arena);
    size_t next = 0; /* The index of the next variable. */
    for (size_t i = 0; i <= functions.count; i++) {
        const kb_ptx_function *function = i < functions.count ? &functions.items[i] : NULL;
        for (; next < ptx.variables.count; next++) {
            const kb_ptx_symbol *variable = ptx.variables.items[next];
            const kb_ptx_slot *slot = kb_map_get(slots, variable->name);
            if (function && variable->after_name >= function->body) break;
            if (slot && variable->after_name > text)
                text = declare_slot(&out, text, variable, slot, moves_constants);
        }
        if (!function || function->body < text) continue; /* Overlap means invalid PTX. */
        copy_code(&out, text, function->body, moves_constants);
        copy_body(&out, function, slots, moves_constants);
        text = function->end;
    }
    copy_code(&out, text, text + strlen(text), moves_constants);
    return out.data;
}
