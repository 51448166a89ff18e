/* Cuts preprocessed C++ into items, and finds which of them some code needs.
 *
 * An item is one declaration, at namespace scope or in a class. Most can be used only by writing
 * one of the names that they declare. If the code that is kept has none of those names, the item
 * can be left out, and the compiler then does less work. */
#pragma once

#include "source/declarations.h"
#include "source/edits.h"

typedef enum kb_item_kind {
    KB_ITEM_UNKNOWN, /* Not understood. Its extent is a guess. */
    KB_ITEM_FUNCTION,
    KB_ITEM_VARIABLE,
    KB_ITEM_TYPE,          /* A class or an enum. */
    KB_ITEM_ALIAS,         /* A typedef, a concept, or a name for something declared elsewhere. */
    KB_ITEM_DIRECTIVE,     /* using namespace */
    KB_ITEM_INSTANTIATION, /* An explicit one, with or without `extern`. */
    KB_ITEM_ASSERTION,
    KB_ITEM_NAMESPACE /* Only the head of a namespace, up to its '{'. */
} kb_item_kind;

enum { /* These continue the KB_DECL_* flags. */
       KB_ITEM_INLINE = 1 << 20,
       KB_ITEM_CONST = 1 << 21, /* A variable that is itself const, not a pointer to const. */
       KB_ITEM_VIRTUAL = 1 << 22,
       KB_ITEM_FRIEND = 1 << 23,
       KB_ITEM_OPERATOR = 1 << 24,
       KB_ITEM_STRUCTOR = 1 << 25,  /* A constructor, a destructor or a deduction guide. */
       KB_ITEM_DEFAULTED = 1 << 26, /* = default, or = delete */
       KB_ITEM_DEDUCED = 1 << 27,   /* A function whose type depends on its body. */
       KB_ITEM_BUILT_IN = 1 << 28,  /* It has CUDA's attribute `cudart_builtin`. */
       KB_ITEM_SPACES = KB_DECL_GLOBAL | KB_DECL_DEVICE | KB_DECL_HOST | KB_DECL_CONSTANT |
           KB_DECL_SHARED | KB_DECL_MANAGED
};

typedef enum kb_item_role { KB_KEPT, KB_KEPT_IF_NAMED, KB_DROPPED } kb_item_role;

typedef struct kb_item {
    kb_item_kind kind;
    unsigned flags;
    const kb_token *first, *last;
    const kb_token *start;         /* The first token after any `template <...>`. */
    const kb_token *name, *owner;  /* In `A::f`, `f` and `A`. Either may be NULL. */
    const kb_token *params, *body; /* A function's '(', and a function's or a type's '{'. */
    size_t first_name, name_count; /* In kb_item_list.names: any one of these makes it needed. */
    size_t parent;                 /* The index of its class's item, or SIZE_MAX. */
    size_t end;                    /* The index after its members, which follow it. */
    /* Set these before kb_items_mark. If `kept_end` is set, no token from there on is kept. */
    kb_item_role role;
    const kb_token *kept_end;
    bool is_needed; /* Set by kb_items_mark. */
} kb_item;

typedef struct kb_item_list {
    kb_arena *arena;
    KB_LIST(kb_item) list;
    KB_LIST(const kb_token *) names;
    kb_map classes;   /* The set of all classes' and enums' names. */
    kb_map functions; /* For each function's name, the spaces of its declarations: see items.c. */
} kb_item_list;

kb_item_list kb_items_of(kb_arena *arena, const kb_tokens *tokens);
/* Returns the KB_ITEM_SPACES of all the functions called `name`. One with none counts as host. */
unsigned kb_items_spaces_named(const kb_item_list *items, const kb_token *name);
/* Returns an item's KB_ITEM_SPACES. A definition with none may have those of its declaration. */
unsigned kb_item_spaces(const kb_item_list *items, const kb_item *item);
/* Sets `is_needed` on the items that are kept, and on all that they and the text `also` name. */
void kb_items_mark(kb_item_list *items, const char *also);

/* Returns what `map` holds for the token's text, or NULL. */
void *kb_map_get_token(const kb_map *map, const kb_token *token);

static inline bool kb_item_is_member(const kb_item *item) { return item->parent != SIZE_MAX; }

static inline bool kb_item_is_device_variable(const kb_item *item)
{
    return item->kind != KB_ITEM_FUNCTION && item->kind != KB_ITEM_INSTANTIATION &&
           item->kind != KB_ITEM_UNKNOWN && !(item->flags & KB_DECL_SHARED) &&
           (item->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT | KB_DECL_MANAGED));
}

/* Adds an edit that removes an item that is not needed, unless its class is removed too. */
static inline void kb_item_remove(const kb_item_list *items, const kb_item *item, kb_edits *edits)
{
    if (!kb_item_is_member(item) || items->list.items[item->parent].is_needed)
        kb_edit_replace(items->arena, edits, item->first->text, kb_token_end(item->last), "");
}
