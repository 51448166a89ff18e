#include "build/outline.h"

kb_outline kb_outline_of(kb_arena *arena, const kb_snapshot *snapshot)
{
    kb_outline outline = {.streams = kb_alloc(arena, snapshot->files.count, sizeof(kb_raw_stream))};
    for (size_t file = 0; file < snapshot->files.count; file++) {
        outline.streams[file] = kb_stream_raw(arena, snapshot, file);
        const kb_tokens *tokens = &outline.streams[file].tokens;
        kb_declarations_scan(arena, tokens, &outline.decls);
        for (const kb_token *at = tokens->items + 1; at->kind; at++) {
            bool launches =
                kb_token_is(at, "<") && kb_token_is(at + 1, "<") && kb_token_is(at + 2, "<");
            bool calls_runtime =
                kb_token_in(at, "main cudaMalloc cudaMemcpy") && kb_token_is(at + 1, "(");
            outline.has_host_code |= file < snapshot->unit_count && (launches || calls_runtime);
            outline.has_device_lambda |=
                kb_token_is(at, "]") && kb_token_in(at + 1, "__device__ __host__");
        }
    }
    return outline;
}

const char *kb_outline_guard(const kb_outline *outline, const kb_decl *decl)
{
    const kb_raw_stream *stream = &outline->streams[decl->name_token->file];
    const char *condition = NULL;
    KB_EACH (guard, stream->guards)
        if (stream->tokens.items + guard->first_token <= decl->name_token)
            condition = guard->condition;
    return condition;
}
