/* Reads what a unit has outside its routines' bodies. */
#include <stdlib.h>

#include "ptx/scanner.h"

enum { MOST_FILES = 1 << 16 };

static void read_params(kb_scanner *s, kb_ptx_routine *routine, kb_ptx_variables *out)
{
    size_t end = 0;
    if (!kb_scan_accept(s, '(') || kb_scan_accept(s, ')')) return;
    do {
        kb_ptx_variable qualifiers = kb_scan_qualifiers(s), *v = kb_scan_declarator(s, &qualifiers);
        v->is_in_body = true;
        v->number = routine->results.count + routine->params.count;
        v->offset = kb_round_up(end, v->alignment);
        end = v->offset + v->size;
        KB_APPEND(s->arena, *out, v);
    } while (kb_scan_accept(s, ','));
    kb_scan_expect(s, ')');
}

static void read_tuning(kb_scanner *s, kb_ptx_routine *routine)
{
    while (s->kind == KB_SCAN_DIRECTIVE) {
        uint32_t ignored[3],
            *numbers = kb_scan_at_directive(s, "maxntid")             ? routine->most_threads
                       : kb_scan_at_directive(s, "reqntid")           ? routine->required_threads
                       : kb_scan_at_directive(s, "reqnctapercluster") ? routine->cluster
                                                                      : ignored;
        bool is_pragma = kb_scan_at_directive(s, "pragma");
        kb_scan_next(s);
        if (is_pragma) kb_scan_skip_past(s, ';');
        for (size_t i = 0; i < 3 && s->kind == KB_SCAN_NUMBER; i++) {
            if (!i) numbers[1] = numbers[2] = 1;
            numbers[i] = kb_scan_count(s, UINT16_MAX);
            kb_scan_accept(s, ',');
        }
    }
}

static void read_routine(kb_scanner *s, kb_ptx_unit *unit, kb_ptx_linkage linkage)
{
    kb_ptx_routine routine = {.linkage = linkage, .is_kernel = kb_scan_at_directive(s, "entry")};
    kb_scan_next(s);
    if (kb_scan_at_directive(s, "attribute")) kb_scan_skip_past(s, ')');
    if (!routine.is_kernel) read_params(s, &routine, &routine.results);
    routine.name = kb_scan_take(s, KB_SCAN_NAME);
    read_params(s, &routine, &routine.params);
    read_tuning(s, &routine);
    if (!kb_scan_accept(s, ';')) {
        routine.body = s->start;
        kb_scan_skip_braces(s);
    }
    kb_ptx_routine **known =
        (kb_ptx_routine **)kb_map_at(s->arena, &unit->routines_by_name, routine.name);
    routine.number = *known ? (*known)->number : unit->routines.count;
    if (!*known) KB_APPEND(s->arena, unit->routines, *known = KB_NEW(s->arena, kb_ptx_routine));
    if (!(*known)->body) **known = routine;
}

static void read_variables(kb_scanner *s, kb_ptx_unit *unit, kb_ptx_linkage linkage)
{
    kb_ptx_variable qualifiers = kb_scan_qualifiers(s);
    qualifiers.linkage = linkage;
    if (qualifiers.space > KB_PTX_SHARED) kb_scan_fail(s, "a global, constant or shared variable");
    do {
        kb_ptx_variable *v = kb_scan_declarator(s, &qualifiers),
                        **known = (kb_ptx_variable **)kb_map_at(s->arena, &unit->variables_by_name,
                                                                v->name);
        v->number = *known ? (*known)->number : unit->variables.count;
        if (!*known)
            KB_APPEND(s->arena, unit->variables, *known = v);
        else if (linkage != KB_PTX_EXTERN)
            **known = *v;
    } while (kb_scan_accept(s, ','));
    kb_scan_expect(s, ';');
}

static void read_file(kb_scanner *s, kb_ptx_unit *unit)
{
    kb_scan_next(s);
    uint32_t number = kb_scan_count(s, MOST_FILES);
    if (s->kind != KB_SCAN_STRING) kb_scan_fail(s, "a path");
    if (s->problem) return;
    while (unit->files.count <= number) KB_APPEND(s->arena, unit->files, NULL);
    unit->files.items[number] = kb_copy(s->arena, s->start + 1, strcspn(s->start + 1, "\"\n"));
    kb_scan_skip_line(s);
}

/* `.alias a, b;` makes the declared routine a mean the routine b. */
static void read_alias(kb_scanner *s, kb_ptx_unit *unit)
{
    kb_scan_next(s);
    const char *name = kb_scan_take(s, KB_SCAN_NAME);
    kb_scan_expect(s, ',');
    void *meant = kb_map_get(&unit->routines_by_name, kb_scan_take(s, KB_SCAN_NAME));
    if (meant) *kb_map_at(s->arena, &unit->routines_by_name, name) = meant;
    kb_scan_expect(s, ';');
}

static void read_definition(kb_scanner *s, kb_ptx_unit *unit)
{
    kb_ptx_linkage linkage = kb_scan_at_directive(s, "visible")       ? KB_PTX_VISIBLE
                             : kb_scan_at_directive(s, "weak common") ? KB_PTX_WEAK
                             : kb_scan_at_directive(s, "extern")      ? KB_PTX_EXTERN
                                                                      : KB_PTX_INTERNAL;
    if (linkage) kb_scan_next(s);
    (kb_scan_at_directive(s, "entry func") ? read_routine : read_variables)(s, unit, linkage);
}

kb_error *kb_ptx_read(kb_arena *arena, const char *text, kb_ptx_unit *out)
{
    kb_scanner scanner = kb_scan_from(arena, text, text), *s = &scanner;
    *out = (kb_ptx_unit){text};
    while (s->kind) {
        if (kb_scan_at_directive(s, "target")) {
            kb_scan_next(s);
            if (kb_starts_with(s->word.data, "sm_"))
                out->capability = (int)(strtoul(s->word.data + 3, NULL, 10) % 10000);
            kb_scan_skip_line(s);
        } else if (kb_scan_at_directive(s, "address_size")) {
            kb_scan_next(s);
            if (!kb_equal(s->word.data, "64")) kb_scan_fail(s, "64");
            kb_scan_next(s);
        } else if (kb_scan_at_directive(s, "version loc")) {
            kb_scan_skip_line(s);
        } else if (kb_scan_at_directive(s, "section")) {
            while (s->kind == KB_SCAN_DIRECTIVE) kb_scan_next(s);
            kb_scan_skip_braces(s);
        } else if (kb_scan_at_directive(s, "pragma")) {
            kb_scan_skip_past(s, ';');
        } else {
            (kb_scan_at_directive(s, "file")    ? read_file
             : kb_scan_at_directive(s, "alias") ? read_alias
                                                : read_definition)(s, out);
        }
    }
    return kb_scan_error(s);
}
