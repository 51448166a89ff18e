#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/hash.h"

kb_text kb_text_new(kb_arena *arena) { return (kb_text){arena, kb_alloc(arena, 64, 1), 0, 64}; }

static char *extend(kb_text *text, size_t size)
{
    if (text->size + size >= text->capacity) {
        text->capacity = text->size + size + text->capacity;
        text->data = memcpy(kb_alloc(text->arena, text->capacity, 1), text->data, text->size);
    }
    text->size += size;
    text->data[text->size] = 0;
    return text->data + text->size - size;
}

void kb_text_add(kb_text *text, const void *data, size_t size)
{
    if (size) memcpy(extend(text, size), data, size);
}

static void add_formatted(kb_text *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int size = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (size > 0) vsnprintf(extend(text, (size_t)size), (size_t)size + 1, format, args);
}

void kb_text_printf(kb_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_formatted(text, format, args);
    va_end(args);
}

char *kb_format(kb_arena *arena, const char *format, ...)
{
    kb_text text = kb_text_new(arena);
    va_list args;
    va_start(args, format);
    add_formatted(&text, format, args);
    va_end(args);
    return text.data;
}

bool kb_is_utf8(const void *data, size_t size)
{
    int continuations = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = ((const unsigned char *)data)[i];
        if ((byte >> 6 == 2) != (continuations > 0)) return false;
        continuations =
            continuations ? continuations - 1 : (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    }
    return !continuations;
}

void kb_text_quote(kb_text *text, const char *string)
{
    bool is_utf8 = kb_is_utf8(string, strlen(string));
    kb_text_put(text, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
        if (*at < ' ' || (*at >= 0x80 && !is_utf8))
            kb_text_printf(text, "\\%03o", *at);
        else if (*at == '"' || *at == '\\' || (*at == '?' && text->data[text->size - 1] == '?'))
            kb_text_printf(text, "\\%c", *at);
        else
            kb_text_add(text, at, 1);
    }
    kb_text_put(text, "\"");
}

char *kb_replaced(kb_arena *arena, const char *source, const char *old, const char *with)
{
    kb_text text = kb_text_new(arena);
    for (const char *at; (at = strstr(source, old)); source = at + strlen(old))
        kb_text_printf(&text, "%.*s%s", (int)(at - source), source, with);
    kb_text_put(&text, source);
    return text.data;
}

static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }

const char *kb_snake_case(kb_arena *arena, const char *name)
{
    kb_text text = kb_text_new(arena);
    for (const char *at = name; *at; at++) {
        if (at > name && is_upper(*at) && at[-1] != '>' && (is_lower(at[-1]) || is_lower(at[1])))
            kb_text_put(&text, "_");
        bool is_kept = is_lower(*at) || kb_is_digit(*at);
        kb_text_printf(&text, "%c", is_upper(*at) ? *at - 'A' + 'a' : is_kept ? *at : '_');
    }
    return text.data;
}

const char *kb_without_spaces(kb_arena *arena, const char *text)
{
    char *copy = kb_copy_string(arena, text), *out = copy;
    for (; *text; text++)
        if (*text != ' ') *out++ = *text;
    *out = 0;
    return copy;
}

const char *kb_tuple_text(kb_arena *arena, const int64_t *numbers, int32_t count,
                          const char *negative)
{
    kb_text text = kb_text_new(arena);
    for (int32_t i = 0; i < count; i++)
        kb_text_printf(&text, "%s%s", i ? ", " : "",
                       negative && numbers[i] < 0
                           ? negative
                           : kb_format(arena, "%lld", (long long)numbers[i]));
    return kb_format(arena, "(%s%s)", text.data, count == 1 ? "," : "");
}

bool kb_word_in(const char *word, size_t size, const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        bool open = length && words[length - 1] == '*';
        if ((open ? size >= length - 1 : size == length) && !memcmp(word, words, length - open))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

struct kb_map_slot {
    const char *key;
    void *value;
};

static struct kb_map_slot *find_slot(const kb_map *map, const char *key)
{
    size_t mask = map->capacity - 1;
    size_t at = (size_t)kb_hash_bytes(key, strlen(key)).low & mask;
    while (map->slots[at].key && !kb_equal(map->slots[at].key, key)) at = (at + 1) & mask;
    return &map->slots[at];
}

void *kb_map_get(const kb_map *map, const char *key)
{
    return map->count ? find_slot(map, key)->value : NULL;
}

void **kb_map_at(kb_arena *arena, kb_map *map, const char *key)
{
    if (2 * map->count >= map->capacity) {
        kb_map larger = {NULL, map->count, map->capacity ? 2 * map->capacity : 16};
        larger.slots = kb_alloc(arena, larger.capacity, sizeof *larger.slots);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].key) *find_slot(&larger, map->slots[i].key) = map->slots[i];
        *map = larger;
    }
    struct kb_map_slot *slot = find_slot(map, key);
    if (!slot->key) {
        slot->key = key;
        map->count++;
    }
    return &slot->value;
}

bool kb_set_add(kb_arena *arena, kb_map *set, const char *key)
{
    void **value = kb_map_at(arena, set, key);
    bool is_new = !*value;
    *value = set; /* Any value but NULL will do. */
    return is_new;
}

void kb_split_words(kb_arena *arena, const char *words, kb_strings *out)
{
    for (size_t size; *(words += strspn(words, " ")); words += size) {
        size = strcspn(words, " ");
        KB_APPEND(arena, *out, kb_copy(arena, words, size));
    }
}

kb_strings kb_split(kb_arena *arena, const char *text, char separator)
{
    kb_strings items = {0};
    for (size_t size; text && *text; text += size + (text[size] == separator)) {
        size = (size_t)(strchrnul(text, separator) - text);
        KB_APPEND(arena, items, kb_copy(arena, text, size));
    }
    return items;
}

const char *kb_joined(kb_arena *arena, const kb_strings *strings, const char *separator)
{
    kb_text text = kb_text_new(arena);
    KB_EACH (string, *strings)
        kb_text_printf(&text, "%s%s", string == strings->items ? "" : separator, *string);
    return text.data;
}
