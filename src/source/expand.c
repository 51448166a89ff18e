#include "source/expand.h"

#include <stdlib.h>

#include "source/edits.h"
#include "source/lexer.h"

#define TAG "\"__kb_row "

const char kb_expand_prelude[] =
    "#define __KB_TEXT(...) #__VA_ARGS__\n"
    "#define __KB_SAY(...) _Pragma(__KB_TEXT(message(__VA_ARGS__)))\n"
    "#define __KB_PRINT(n, ...) __KB_SAY(" TAG "\" #n \" \" __KB_TEXT(__VA_ARGS__)) __VA_ARGS__\n";

static bool is_among(kb_arena *arena, const kb_map *macros, const kb_token *token)
{
    return token->kind == KB_TOKEN_WORD && kb_map_get(macros, kb_token_string(arena, token));
}

/* Adds each macro that `text` defines to `all`. Also adds it to `macros` if it could define a
 * function: if it has parameters, a brace or a call, or uses a macro in `macros`. */
static void add_macros(kb_arena *arena, const char *text, kb_map *macros, kb_map *all)
{
    kb_lexer lexer = kb_lexer_new(text);
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        if (!kb_token_starts_directive(&token)) continue;
        kb_token directive = kb_lex_in_line(&lexer), name = kb_lex_in_line(&lexer), last = {0};
        if (!kb_token_is(&directive, "define") || !name.kind) continue;
        kb_set_add(arena, all, kb_token_string(arena, &name));
        bool may_define = *kb_token_end(&name) == '(';
        for (; (token = kb_lex_in_line(&lexer)).kind; last = token)
            may_define |= kb_token_is(&token, "{") || is_among(arena, macros, &token) ||
                          (kb_token_is(&token, "(") && last.kind == KB_TOKEN_WORD);
        if (may_define) kb_set_add(arena, macros, kb_token_string(arena, &name));
    }
}

static void skip_directive(kb_lexer *lexer)
{
    kb_token token = kb_lex_in_line(lexer);
    if (kb_token_is(&token, "line")) token = kb_lex_in_line(lexer);
    while (kb_lex_in_line(lexer).kind) {
    }
    if (token.kind == KB_TOKEN_NUMBER) lexer->line = (uint32_t)strtoul(token.text, NULL, 10) - 1;
}

/* Adds the rows of `text` that use one of `macros`. A call with a directive inside is skipped. */
static void add_rows(kb_arena *arena, size_t file, const char *text, const kb_map *macros,
                     kb_rows *rows)
{
    kb_lexer lexer = kb_lexer_new(text);
    kb_row row = {0};
    bool uses_macro = false;
    for (int depth = 0;;) {
        kb_token token = kb_lex(&lexer);
        bool is_directive = kb_token_starts_directive(&token), opens = kb_token_is(&token, "("),
             closes = kb_token_is(&token, ")"), is_stray = closes && !depth;
        if (!token.kind || is_directive || is_stray || (token.starts_line && !depth && !opens)) {
            if (uses_macro && !depth) KB_APPEND(arena, rows->list, row);
            row.start = NULL;
            uses_macro = false;
            depth = 0;
        }
        if (!token.kind) return;
        if (is_directive) skip_directive(&lexer);
        if (is_directive || is_stray) continue;
        if (!row.start) row = (kb_row){file, token.text, .line = token.line};
        row.end = kb_token_end(&token);
        uses_macro |= is_among(arena, macros, &token);
        depth += opens - closes;
    }
}

kb_rows kb_rows_to_expand(kb_arena *arena, const kb_strings *files, const kb_strings *defines)
{
    kb_map macros = {0};
    kb_rows rows = {0};
    for (size_t before = SIZE_MAX; before != macros.count;) { /* Macros may use later macros. */
        before = macros.count;
        KB_EACH (text, *defines) add_macros(arena, *text, &macros, &rows.all_macros);
        KB_EACH (text, *files) add_macros(arena, *text, &macros, &rows.all_macros);
    }
    for (size_t file = 0; macros.count && file < files->count; file++)
        add_rows(arena, file, files->items[file], &macros, &rows);
    /* To print a "row" (whole lines of code), we pass it to a macro, where all its lines get the
     * same __LINE__. So if the source uses __LINE__, rows of several lines are left unexpanded. */
    bool reads_lines = false;
    KB_EACH (text, *defines) reads_lines |= strstr(*text, "__LINE__") != NULL;
    KB_EACH (text, *files) reads_lines |= strstr(*text, "__LINE__") != NULL;
    size_t kept = 0;
    KB_EACH (row, rows.list)
        if (!reads_lines || !memchr(row->start, '\n', (size_t)(row->end - row->start)))
            rows.list.items[kept++] = *row;
    rows.list.count = kept;
    return rows;
}

/* Hides escapes such as \u00f6 behind plain letters, since #pragma message cuts them to a byte. */
static const char *hide_escapes(kb_arena *arena, const char *text)
{
    return kb_replaced(arena, kb_replaced(arena, text, "\\u", "__kb_u_"), "\\U", "__kb_U_");
}

static const char *show_escapes(kb_arena *arena, const char *text)
{
    return kb_replaced(arena, kb_replaced(arena, text, "__kb_u_", "\\u"), "__kb_U_", "\\U");
}

/* Returns the edited files. `edits` has one list for each file. */
static kb_strings edited(kb_arena *arena, const kb_strings *files, kb_edits *edits)
{
    kb_strings result = {0};
    KB_EACH (file, *files) KB_APPEND(arena, result, kb_edits_apply(arena, edits++, *file));
    return result;
}

kb_strings kb_expand_print(kb_arena *arena, const kb_strings *files, const kb_rows *rows)
{
    kb_edits *edits = kb_alloc(arena, files->count, sizeof *edits);
    KB_EACH (row, rows->list) {
        kb_edit_insert(arena, &edits[row->file], row->start,
                       kb_format(arena, " __KB_PRINT(%td, ", row - rows->list.items));
        kb_edit_insert(arena, &edits[row->file], row->end, ")");
    }
    kb_strings printing = edited(arena, files, edits);
    KB_EACH (text, printing) *text = hide_escapes(arena, *text);
    return printing;
}

/* Appends the expanded text. Any macro name left in it is a macro that refers to itself. It must
 * not expand a second time, so it is undefined around the text. */
static void add_expansion(kb_arena *arena, kb_text *text, const char *expansion, uint32_t line,
                          const kb_map *macros)
{
    kb_text spaced = kb_text_new(arena), after = kb_text_new(arena);
    kb_lexer lexer = kb_lexer_new(expansion);
    for (kb_token token; (token = kb_lex(&lexer)).kind; expansion = lexer.at) {
        kb_text_add(&spaced, expansion, (size_t)(lexer.at - expansion));
        /* `-N`, where N is a macro for -1, is printed as `--1`. Split it, or it would decrement. */
        if (kb_starts_with(token.text, "--") && strspn(token.text + 2, "0123456789."))
            kb_text_put(&spaced, " ");
        if (!is_among(arena, macros, &token)) continue;
        const char *name = kb_token_string(arena, &token);
        kb_text_printf(text, "#pragma push_macro(\"%s\")\n#undef %s\n", name, name);
        kb_text_printf(&after, "#pragma pop_macro(\"%s\")\n", name);
    }
    kb_text_printf(text, "#line %u\n%s\n%s", line, spaced.data, after.data);
}

/* Returns an #if chain with a branch for each expansion of a row. A file that is included twice may
 * expand differently each time, so each inclusion takes the next branch. */
static const char *branches_for(kb_arena *arena, const kb_rows *rows, size_t number,
                                const kb_strings *expansions)
{
    uint32_t line = rows->list.items[number].line;
    kb_text text = kb_text_new(arena);
    for (size_t i = 0; i < expansions->count; i++) {
        const char *taken = kb_format(arena, "__KB_TAKEN_%zu_%zu", number, i);
        kb_text_printf(&text, "\n#%s !defined(%s)\n#define %s\n", i ? "elif" : "if", taken, taken);
        add_expansion(arena, &text, show_escapes(arena, expansions->items[i]), line,
                      &rows->all_macros);
    }
    kb_text_printf(&text, "\n#endif\n#line %u\n", line);
    return text.data;
}

kb_strings kb_expand_apply(kb_arena *arena, const kb_strings *files, const kb_rows *rows,
                           const char *log)
{
    kb_strings *expansions = kb_alloc(arena, rows->list.count, sizeof *expansions);
    while ((log = strstr(log, TAG))) {
        char *start;
        size_t number = strtoul(log + strlen(TAG), &start, 10), size = strcspn(start, "\n");
        if (number < rows->list.count && size) /* The line ends in a quote. */
            KB_APPEND(arena, expansions[number], kb_copy(arena, start, size - 1));
        log = start + size;
    }
    kb_edits *edits = kb_alloc(arena, files->count, sizeof *edits);
    for (size_t i = 0; i < rows->list.count; i++) {
        const kb_row *row = &rows->list.items[i];
        if (expansions[i].count)
            kb_edit_replace(arena, &edits[row->file], row->start, row->end,
                            branches_for(arena, rows, i, &expansions[i]));
    }
    return edited(arena, files, edits);
}
