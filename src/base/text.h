/* Strings in an arena, and a map keyed by them. */
#pragma once

#include <string.h>

#include "base/arena.h"

typedef struct kb_text {
    kb_arena *arena;
    char *data; /* Always zero-terminated. */
    size_t size, capacity;
} kb_text;

kb_text kb_text_new(kb_arena *arena);
void kb_text_add(kb_text *text, const void *data, size_t size);
KB_PRINTF(2) void kb_text_printf(kb_text *text, const char *format, ...);
/* Appends `string` as a C string literal, escaped so that it is valid UTF-8 with no trigraph. */
void kb_text_quote(kb_text *text, const char *string);

static inline void kb_text_put(kb_text *text, const char *string)
{
    kb_text_add(text, string, strlen(string));
}

KB_PRINTF(2) char *kb_format(kb_arena *arena, const char *format, ...);

static inline char *kb_copy_string(kb_arena *arena, const char *string)
{
    return kb_copy(arena, string, strlen(string));
}

bool kb_is_utf8(const void *data, size_t size);
/* Returns a copy of `source` with every `old`, which must not be empty, replaced by `with`. */
char *kb_replaced(kb_arena *arena, const char *source, const char *old, const char *with);
const char *kb_without_spaces(kb_arena *arena, const char *text);
/* As TensorFlow does it: "ThreeNN" becomes "three_nn", and "Addons>LSTMCell" "addons_lstm_cell". */
const char *kb_snake_case(kb_arena *arena, const char *name);

/* Formats `numbers` as a Python tuple. The text `negative`, unless NULL, replaces negative ones. */
const char *kb_tuple_text(kb_arena *arena, const int64_t *numbers, int32_t count,
                          const char *negative);

static inline const char *kb_shape_text(kb_arena *arena, const int64_t *lengths, int32_t count)
{
    return kb_tuple_text(arena, lengths, count, "?");
}

static inline bool kb_is_digit(char c) { return c >= '0' && c <= '9'; }

static inline bool kb_equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

static inline bool kb_starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

static inline bool kb_ends_with(const char *string, const char *suffix)
{
    size_t size = strlen(string), own = strlen(suffix);
    return size >= own && kb_equal(string + size - own, suffix);
}

static inline const char *kb_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static inline const char *kb_folder_of(kb_arena *arena, const char *path)
{
    size_t size = (size_t)(kb_file_name(path) - path);
    return size ? kb_copy(arena, path, size - (size > 1)) : ".";
}

/* Splits `words` at spaces, and appends each word to `out`. */
void kb_split_words(kb_arena *arena, const char *words, kb_strings *out);
/* Splits `text`, which may be NULL, at each `separator`. Keeps empty items, except a last one. */
kb_strings kb_split(kb_arena *arena, const char *text, char separator);
const char *kb_joined(kb_arena *arena, const kb_strings *strings, const char *separator);

/* Whether `word` is in the space-separated list `words`. An entry like "cuda*" matches a prefix. */
bool kb_word_in(const char *word, size_t size, const char *words);

static inline bool kb_name_in(const char *name, const char *words)
{
    return kb_word_in(name, strlen(name), words);
}

typedef struct kb_map { /* A zeroed map is empty. Keys are not copied. */
    struct kb_map_slot *slots;
    size_t count, capacity;
} kb_map;

void *kb_map_get(const kb_map *map, const char *key);
/* Returns where the key's value is stored, and inserts a NULL value if the key is new. The pointer
 * is valid until the next insertion. */
void **kb_map_at(kb_arena *arena, kb_map *map, const char *key);
/* Adds `key` to a map that is used as a set, and returns whether the key is new. */
bool kb_set_add(kb_arena *arena, kb_map *set, const char *key);
