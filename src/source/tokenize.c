#include "source/tokenize.h"

typedef struct conditional {
    const char *condition;
    int depth;     /* The depth of brackets at the #if. */
    bool skipping; /* Whether the current branch is left out. */
} conditional;

typedef KB_LIST(conditional) conditionals;

/* Reads the rest of a directive. Returns whether it has a template, a namespace or a kernel's
 * default argument, which the declaration scanner would miss inside a macro. */
static bool read_directive(kb_lexer *lexer)
{
    bool hides = false, in_kernel_head = false;
    for (kb_token token; (token = kb_lex_in_line(lexer)).kind;) {
        in_kernel_head =
            kb_token_is(&token, "__global__") || (in_kernel_head && !kb_token_is(&token, "{"));
        hides |= kb_token_in(&token, "template namespace") ||
                 (in_kernel_head && kb_token_is(&token, "="));
    }
    return hides;
}

static void enter_directive(kb_arena *arena, kb_lexer *lexer, const kb_token *hash,
                            conditionals *open, int depth, kb_file_tokens *tokenized)
{
    kb_token name = kb_lex_in_line(lexer), first = kb_lex_in_line(lexer);
    tokenized->hides_declarations |= read_directive(lexer) && kb_token_is(&name, "define");
    tokenized->undefines |= kb_token_is(&name, "undef");
    const char *text = kb_copy(arena, hash->text, (size_t)(lexer->at - hash->text));
    conditional *last = open->count ? &open->items[open->count - 1] : NULL;
    if (kb_token_in(&name, "if ifdef ifndef")) {
        KB_APPEND(arena, *open,
                  {text, depth, kb_token_is(&first, "0") && lexer->at == kb_token_end(&first)});
    } else if (last && kb_token_in(&name, "el*")) {
        last->skipping = depth != last->depth;
        tokenized->hides_declarations |= last->skipping;
        last->condition =
            kb_token_is(&name, "else") ? kb_format(arena, "#else of %s", last->condition) : text;
    } else if (last && kb_token_is(&name, "endif")) {
        open->count--;
    }
}

kb_file_tokens kb_tokenize_file(kb_arena *arena, const kb_snapshot *snapshot, size_t file)
{
    kb_file_tokens tokenized = {0};
    conditionals open = {0};
    int depth = 0;
    bool skipping = false;
    kb_lexer lexer = kb_lexer_new(snapshot->files.items[file].text);
    KB_APPEND(arena, tokenized.tokens, {.text = ""});
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        if (kb_token_starts_directive(&token)) {
            enter_directive(arena, &lexer, &token, &open, depth, &tokenized);
            skipping = false;
            KB_EACH (outer, open) skipping |= outer->skipping;
            KB_APPEND(
                arena, tokenized.if_regions,
                {tokenized.tokens.count, open.count ? open.items[open.count - 1].condition : NULL});
        } else if (!skipping) {
            if (token.kind == KB_TOKEN_MARK)
                depth += !!strchr("({", *token.text) - !!strchr(")}", *token.text);
            token.file = (uint32_t)file;
            KB_APPEND(arena, tokenized.tokens, token);
        }
    }
    KB_APPEND(arena, tokenized.tokens, {.text = ""});
    return tokenized;
}

const char *kb_marker_path(kb_arena *arena, const kb_token *literal)
{
    char *path = kb_alloc(arena, literal->size, 1), *out = path;
    for (const char *at = literal->text + 1; at < kb_token_end(literal) - 1; at++) {
        if (*at != '\\') {
            *out++ = *at;
        } else if (strspn(++at, "01234567") >= 3) {
            *out++ = (char)((at[0] - '0') << 6 | (at[1] - '0') << 3 | (at[2] - '0'));
            at += 2;
        } else {
            *out++ = (char)(*at == 'n' ? '\n' : *at == 't' ? '\t' : *at);
        }
    }
    return path;
}

uint32_t kb_marker_file(kb_arena *arena, const kb_snapshot *snapshot, const char *path)
{
    KB_EACH (file, snapshot->files)
        if (kb_equal(kb_source_marked_path(arena, file), path))
            return (uint32_t)(file - snapshot->files.items);
    return kb_name_in(path, KB_PROBE_FILE " " KB_USER_FOLDER_PREFIX "*") ? KB_FILE_UNCOPIED
                                                                         : KB_FILE_SYSTEM;
}

kb_tokens kb_tokenize_preprocessed(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                                   bool keep_system, kb_strings *out_others)
{
    kb_tokens tokens = {0};
    kb_map files = {0};
    uint32_t file = KB_FILE_SYSTEM;
    kb_lexer lexer = kb_lexer_new(text);
    KB_APPEND(arena, tokens, {.text = ""});
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        if (!kb_token_starts_directive(&token)) {
            token.file = file;
            if (keep_system || file != KB_FILE_SYSTEM) KB_APPEND(arena, tokens, token);
            continue;
        }
        kb_token number = kb_lex_in_line(&lexer);
        if (kb_token_is(&number, "line")) number = kb_lex_in_line(&lexer);
        kb_token name = kb_lex_in_line(&lexer);
        while (kb_lex_in_line(&lexer).kind) {
        }
        if (number.kind != KB_TOKEN_NUMBER || name.kind != KB_TOKEN_LITERAL) continue;
        lexer.line = 0;
        for (uint32_t i = 0; i < number.size; i++)
            lexer.line = lexer.line * 10 + (uint32_t)(number.text[i] - '0');
        lexer.line--; /* The number is the next line's, and the '\n' before it is still unread. */
        const char *path = kb_marker_path(arena, &name);
        uint32_t *known = kb_map_get(&files, path);
        if (!known) {
            known = KB_MAKE(arena, uint32_t, kb_marker_file(arena, snapshot, path));
            if (*known >= KB_FILE_UNCOPIED && !kb_equal(path, KB_PROBE_FILE))
                KB_APPEND(arena, *out_others, path);
            *kb_map_at(arena, &files, path) = known;
        }
        file = *known;
    }
    for (int i = 0; i < KB_LOOK_AHEAD; i++) KB_APPEND(arena, tokens, {.text = ""});
    tokens.count -= KB_LOOK_AHEAD - 1;
    return tokens;
}
