/* The input is read as a source file, without the files that it includes. It is also read as a
 * compiler option, and as NVRTC's log. */
#include "compile/nvrtc/nvrtc.h"
#include "compile/options.h"
#include "fuzz.h"
#include "source/comment.h"
#include "source/declarations.h"
#include "source/expand.h"
#include "source/halves.h"

static void use_tokens(kb_arena *arena, const kb_snapshot *snapshot, const kb_tokens *tokens)
{
    const char *text = snapshot->files.items[0].text;
    kb_strings lines = kb_split(arena, text, '\n');
    kb_decls decls = {0};
    kb_declarations_scan(arena, tokens, &decls);
    KB_EACH (decl, decls) {
        CHECK(decl->first <= decl->name_token && decl->name_token <= decl->last);
        CHECK(decl->name_token <= decl->end && kb_starts_with(decl->name, decl->scope));
        kb_source_comment(arena, &lines, decl->first->line);
    }
}

static void cut_in_halves(kb_arena *arena, const kb_snapshot *snapshot, const kb_tokens *tokens)
{
    const char *text = snapshot->files.items[0].text;
    kb_item_list items = kb_items_of(arena, tokens);
    KB_EACH (item, items.list) CHECK(item->first <= item->last && item->last->kind);
    CHECK(kb_split(arena, kb_host_half_of(arena, text, tokens).text, '\n').count + 1 >=
          kb_split(arena, text, '\n').count);
    kb_strings folders = {0};
    KB_APPEND(arena, folders, "/cuda");
    kb_device_source source = kb_device_source_of(
        arena, snapshot,
        kb_device_text_of(arena, snapshot, kb_format(arena, "# 1 \"kb_unit_0.cu\"\n%s", text),
                          &folders));
    kb_device_half_of(&source, snapshot, "k<int>", false);
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    kb_snapshot snapshot = {0};
    KB_TRY(kb_snapshot_add_text(arena, &snapshot, input));
    kb_with_ascii_names(arena, snapshot.files.items[0].text, '\\');
    kb_file_tokens raw = kb_tokenize_file(arena, &snapshot, 0);
    use_tokens(arena, &snapshot, &raw.tokens);
    kb_tokens preprocessed = kb_tokenize_preprocessed(
        arena, &snapshot, snapshot.files.items[0].text, true, &(kb_strings){0});
    use_tokens(arena, &snapshot, &preprocessed);
    cut_in_halves(arena, &snapshot, &preprocessed);
    kb_nvrtc_parity_of(&(kb_job){arena, &(kb_program){snapshot}});
    kb_strings files = {0};
    KB_APPEND(arena, files, snapshot.files.items[0].text);
    kb_rows rows = kb_rows_to_expand(arena, &files, &(kb_strings){0});
    kb_expand_print(arena, &files, &rows);
    kb_expand_apply(arena, &files, &rows, kb_format(arena, "\"__kb_row 0%s", files.items[0]));
    kb_options_split(arena, (const char *[]){kb_format(arena, "-%s", input.data), NULL});
    return NULL;
}
