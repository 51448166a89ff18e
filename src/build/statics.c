#include "build/statics.h"

#include <stdlib.h>

#include "reflect/describe.h"

/* The name that the declaration after `static` gives, and whether that is of a constant. */
static const kb_token *declared_name(const kb_token *at, bool *out_is_const)
{
    *out_is_const = kb_token_in(at - 1, "const constexpr");
    for (; at[1].kind == KB_TOKEN_WORD || kb_token_is(at + 1, "::") || kb_token_is(at + 1, "*");
         at++)
        *out_is_const =
            kb_token_in(at + 1, "const constexpr") || (*out_is_const && !kb_token_is(at + 1, "*"));
    return at;
}

/* Sharing a table of constants would only cost time. In doubt, it is no constant. */
static bool is_constant(kb_job *job, const char *symbol)
{
    bool found = false, is_const;
    for (size_t file = 0; file < job->program->snapshot.files.count; file++)
        KB_EACH (token, job->outline.streams[file].tokens) {
            if (!kb_token_in(token, "static")) continue;
            const kb_token *name = declared_name(token, &is_const);
            const char *ending = strstr(
                symbol, kb_format(job->arena, "E%u%.*s", name->size, (int)name->size, name->text));
            if (ending && !is_const) return false;
            found = found || ending;
        }
    return found;
}

/* The compiler puts what has internal linkage in a namespace whose name changes with each build. */
static const char *lasting_name(kb_arena *arena, size_t unit, const char *symbol)
{
    kb_text name = kb_text_new(arena);
    kb_text_printf(&name, "%zu:", unit);
    while (*symbol) {
        char *word;
        size_t size = strtoul(symbol, &word, 10);
        if (size && size <= strlen(word) && kb_is_unnamed_scope(word))
            symbol = word + size;
        else
            kb_text_add(&name, symbol++, 1);
    }
    return name.data;
}

void kb_list_device_statics(kb_job *job, size_t unit, const kb_ptx *ptx, const kb_elf *cubin)
{
    KB_EACH (at, ptx->variables) {
        const kb_ptx_symbol *symbol = *at;
        if (!kb_starts_with(symbol->name, "_ZZ") || (symbol->flags & KB_GLOBAL_CONSTANT) ||
            (cubin && !kb_elf_symbol_named(cubin, symbol->name)) || is_constant(job, symbol->name))
            continue;
        kb_type *bytes = KB_NEW(job->arena, kb_type);
        *bytes = (kb_type){KB_KIND_OPAQUE, .name = "", .size = symbol->size, .alignment = 1};
        KB_APPEND(job->arena, job->binary.interface.globals,
                  {lasting_name(job->arena, unit, symbol->name), symbol->name, bytes,
                   symbol->flags | KB_GLOBAL_LOCAL});
    }
}
