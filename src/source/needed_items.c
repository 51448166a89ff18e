/* Follows names from the items that are kept to the items that they need. */
#include "source/items.h"

/* Names that the compiler looks up by itself, for loops, structured bindings, `new` and so on. */
static const char IMPLICIT[] =
    "begin end get data size type value initializer_list tuple_size tuple_element type_info "
    "align_val_t nothrow_t destroying_delete_t bad_alloc terminate strong_ordering weak_ordering "
    "partial_ordering source_location coroutine_traits coroutine_handle";

typedef struct word {
    bool is_written;
    KB_LIST(kb_item *) waiting; /* The items that it names or owns. */
} word;

typedef struct search {
    kb_item_list *items;
    kb_map words;
    KB_LIST(kb_item *) unread; /* Needed items whose own names are not yet followed. */
} search;

void *kb_map_get_token(const kb_map *map, const kb_token *token)
{
    char key[1024];
    if (token->size >= sizeof key) return NULL;
    memcpy(key, token->text, token->size);
    key[token->size] = 0;
    return kb_map_get(map, key);
}

static void wait_for(search *s, const kb_token *name, kb_item *item)
{
    kb_arena *arena = s->items->arena;
    word **known = (word **)kb_map_at(arena, &s->words, kb_copy(arena, name->text, name->size));
    if (!*known) *known = KB_NEW(arena, word);
    KB_APPEND(arena, (*known)->waiting, item);
}

static bool is_written(const search *s, const kb_token *name)
{
    const word *known = kb_map_get_token(&s->words, name);
    return !known || known->is_written; /* Only a name too long to look up is unknown. */
}

static void consider(search *s, kb_item *item)
{
    if (item->is_needed || item->role == KB_DROPPED ||
        (kb_item_is_member(item) && !s->items->list.items[item->parent].is_needed))
        return;
    if (item->role == KB_KEPT_IF_NAMED) {
        bool is_named = !item->name_count;
        for (size_t i = 0; i < item->name_count && !is_named; i++)
            is_named = is_written(s, s->items->names.items[item->first_name + i]);
        if (!is_named || (item->owner && !is_written(s, item->owner))) return;
    }
    item->is_needed = true;
    KB_APPEND(s->items->arena, s->unread, item);
}

static void follow(search *s, const kb_token *at, const kb_token *end)
{
    for (; at < end; at++) {
        word *known = at->kind == KB_TOKEN_WORD ? kb_map_get_token(&s->words, at) : NULL;
        if (!known || known->is_written) continue;
        known->is_written = true;
        KB_EACH (item, known->waiting) consider(s, *item);
    }
}

static void follow_text(search *s, const char *text)
{
    kb_lexer lexer = kb_lexer_new(text);
    for (kb_token token; (token = kb_lex(&lexer)).kind;) follow(s, &token, &token + 1);
}

/* Follows the item's own tokens. Each of its members is needed or not by itself. */
static void read_needed(search *s, kb_item *item)
{
    kb_item *all = s->items->list.items;
    const kb_token *at = item->first;
    for (kb_item *member = item + 1; member < all + item->end; member = all + member->end) {
        follow(s, at, member->first);
        at = member->last + 1;
        consider(s, member);
    }
    follow(s, at, item->kept_end ? item->kept_end : item->last + 1);
}

void kb_items_mark(kb_item_list *items, const char *also)
{
    search s = {items};
    KB_EACH (item, items->list) {
        item->is_needed = false;
        if (item->role != KB_KEPT_IF_NAMED) continue;
        for (size_t i = 0; i < item->name_count; i++)
            wait_for(&s, items->names.items[item->first_name + i], item);
        if (item->owner) wait_for(&s, item->owner, item);
    }
    KB_EACH (item, items->list) consider(&s, item);
    follow_text(&s, IMPLICIT);
    follow_text(&s, also);
    while (s.unread.count) read_needed(&s, s.unread.items[--s.unread.count]);
}
