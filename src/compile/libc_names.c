#include "compile/libc_names.h"

/* C library functions that device code cannot call, and whose names a kernel's author may reuse. */
static const char NAMES[] = "basename finite gamma index rand random rindex select system time";

static void hide(const char *name, const kb_tokens *tokens)
{
    bool in_extern = false;
    for (const kb_token *at = tokens->items + 1; at->kind; at++) {
        if (at->file != KB_FILE_SYSTEM) continue;
        if (at->kind == KB_TOKEN_MARK && strchr(";{}", *at->text)) in_extern = false;
        in_extern |= kb_token_is(at, "extern");
        if (!kb_token_is(at, name)) continue;
        bool is_declared = in_extern && kb_token_is(at + 1, "("),
             is_in_std = kb_token_is(at - 1, "::") && kb_token_in(at - 2, "using std");
        if (is_declared || is_in_std) *(char *)at->text = '$';
    }
}

void kb_hide_libc_names(const kb_decls *decls, const kb_tokens *tokens)
{
    /* Rename nothing if there is host code: it may call them, and would clash under nvcc too. */
    KB_EACH (decl, *decls)
        if (decl->kind == KB_DECL_FUNCTION &&
            !(decl->flags & (KB_DECL_GLOBAL | KB_DECL_DEVICE | KB_DECL_MEMBER)))
            return;
    KB_EACH (decl, *decls)
        if (kb_name_in(decl->name, NAMES)) hide(decl->name, tokens);
}
