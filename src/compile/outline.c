#include "compile/outline.h"

bool kb_outline_has_directive(const kb_outline *outline, const kb_token *first,
                              const kb_token *last)
{
    const kb_file_tokens *tokenized = &outline->tokenized_files[first->file];
    KB_EACH (region, tokenized->if_regions) {
        const kb_token *after = tokenized->tokens.items + region->first_token;
        if (after > first && after <= last) return true;
    }
    return false;
}

static bool is_unreliable(const kb_outline *outline, const kb_snapshot *snapshot)
{
    bool undefines = false;
    for (size_t file = 0; file < snapshot->files.count; file++) {
        if (outline->tokenized_files[file].hides_declarations) return true;
        undefines |= outline->tokenized_files[file].undefines;
    }
    KB_EACH (decl, outline->decls) {
        if (decl->kind == KB_DECL_INLINE_NAMESPACE &&
            kb_outline_has_directive(outline, decl->first, decl->last))
            return true;
        if (decl->kind != KB_DECL_FUNCTION || kb_decl_is_device_only(decl)) continue;
        bool has_default = false;
        KB_EACH (param, decl->params) has_default |= *param->default_text != 0;
        /* A probe evaluates defaults at the end of the file, where a macro may be undefined. */
        if (has_default && undefines) return true;
        if ((has_default || (decl->flags & KB_DECL_TEMPLATE)) &&
            kb_outline_has_directive(outline, decl->first, decl->body ? decl->body : decl->last))
            return true;
    }
    return false;
}

kb_outline kb_outline_of(kb_arena *arena, const kb_snapshot *snapshot)
{
    kb_outline outline = {.tokenized_files =
                              kb_alloc(arena, snapshot->files.count, sizeof(kb_file_tokens))};
    for (size_t file = 0; file < snapshot->files.count; file++) {
        outline.tokenized_files[file] = kb_tokenize_file(arena, snapshot, file);
        const kb_tokens *tokens = &outline.tokenized_files[file].tokens;
        kb_declarations_scan(arena, tokens, &outline.decls);
        for (const kb_token *at = tokens->items + 1; at->kind; at++) {
            bool launches = kb_token_is_triple(at, "<");
            bool calls_runtime =
                kb_token_in(at, "main cudaMalloc cudaMemcpy") && kb_token_is(at + 1, "(");
            outline.has_host_code |= file < snapshot->unit_count && (launches || calls_runtime);
            outline.sets_alignment |= kb_token_in(at, "alignas __align__ aligned __aligned__");
            outline.has_device_lambda |=
                kb_token_is(at, "]") && kb_token_in(at + 1, "__device__ __host__");
        }
    }
    outline.is_unreliable = is_unreliable(&outline, snapshot);
    return outline;
}

const char *kb_outline_condition(const kb_outline *outline, const kb_decl *decl)
{
    const kb_file_tokens *tokenized = &outline->tokenized_files[decl->name_token->file];
    const char *condition = NULL;
    KB_EACH (region, tokenized->if_regions)
        if (tokenized->tokens.items + region->first_token <= decl->name_token)
            condition = region->condition;
    return condition;
}
