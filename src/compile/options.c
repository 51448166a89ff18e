#include "compile/options.h"

#include "base/os.h"

#define BLANKS " \t"

/* Whether a flag has its value attached, as in -I/path or -std=c++17. */
static bool has_value(const char *option)
{
    size_t size = strcspn(option, BLANKS);
    return strcspn(option, "=/") < size || (size > 2 && strchr("DIL", option[1]));
}

/* Whether `option` ends at the blanks before `next`, so that `next` starts another option. */
static bool ends_before(const char *option, const char *next)
{
    size_t size = strcspn(next, BLANKS);
    if (!size) return !kb_name_in(option, "-D*"); /* A macro's value keeps its trailing blanks. */
    if (*next != '-' || size < 2) return false;
    if (!kb_name_in(option, "-D* --define-macro*") || !memchr(option, '=', (size_t)(next - option)))
        return true;
    /* In a macro's value, '-' may be a minus sign, so only what looks like a flag ends it. */
    const char *equals = memchr(next, '=', size);
    return (equals && equals[1] != '=') ||
           kb_word_in(next, size,
                      "-D* -U_* -I -I/* -I.* -L/* -O0 -O1 -O2 -O3 -g -G -w -Wall -Wno-* -arch "
                      "-gencode -include -lineinfo -maxrregcount --* " KB_FORWARDING_FLAGS);
}

static bool ends_in_path(const char *text)
{
    kb_os_stat found;
    const char *path = text + 1 + strcspn(text + 1, "-/");
    return kb_name_in(text, "-I* -L* -i*") && *path == '/' && kb_os_stat_path(path, &found);
}

/* Returns the length of the first option in `text`. */
static size_t size_of_first(const char *text)
{
    size_t flag = strcspn(text, "=" BLANKS);
    if ((text[flag] == '=' && kb_word_in(text, flag, KB_FORWARDING_FLAGS)) || ends_in_path(text))
        return strlen(text);
    char quote = 0;
    const char *at = text;
    for (; *at; at++) {
        if (*at == quote)
            quote = 0;
        else if (!quote && strchr("'\"", *at))
            quote = *at;
        else if (!quote && strchr(BLANKS, *at) && ends_before(text, at + strspn(at, BLANKS)))
            break;
    }
    return (size_t)(at - text);
}

/* Appends one option. A flag and a value that are separated by blanks become two items. */
static void add_option(kb_arena *arena, const char *option, kb_strings *out)
{
    size_t flag = strcspn(option, BLANKS);
    if (has_value(option)) flag = strlen(option);
    KB_APPEND(arena, *out, kb_copy(arena, option, flag));
    const char *value = option + flag + strspn(option + flag, BLANKS);
    size_t size = strlen(value);
    size_t quotes = size > 1 && strchr("'\"", *value) && value[size - 1] == *value;
    if (size) KB_APPEND(arena, *out, kb_copy(arena, value + quotes, size - 2 * quotes));
}

kb_strings kb_options_split(kb_arena *arena, const char *const *given)
{
    kb_strings all = {0};
    for (; given && *given; given++) {
        const char *text = *given + strspn(*given, BLANKS);
        if (*text != '-' ||
            (all.count && kb_name_in(all.items[all.count - 1], KB_FORWARDING_FLAGS))) {
            KB_APPEND(arena, all, kb_copy_string(arena, *given));
            continue;
        }
        for (size_t size; *text; text += size + strspn(text + size, BLANKS))
            add_option(arena, kb_copy(arena, text, size = size_of_first(text)), &all);
    }
    return all;
}

bool kb_nvcc_has_hidden_options(kb_arena *arena)
{
    const char *settings[] = {kb_os_variable("NVCC_PREPEND_FLAGS"),
                              kb_os_variable("NVCC_APPEND_FLAGS")};
    kb_strings words = {0};
    for (size_t i = 0; i < KB_COUNT(settings); i++)
        if (settings[i]) kb_split_words(arena, settings[i], &words);
    KB_EACH (word, words) {
        if (!kb_name_in(*word, "-ccbin -ccbin=*")) return true;
        word += kb_equal(*word, "-ccbin");
    }
    return false;
}
