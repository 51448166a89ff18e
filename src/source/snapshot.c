#include "source/snapshot.h"

#include "base/os.h"
#include "source/decode.h"
#include "source/lexer.h"

static kb_error *add(kb_arena *arena, kb_snapshot *snapshot, const char *path, const char *folder,
                     kb_bytes bytes)
{
    kb_source_file file = {.path = path, .folder = folder};
    KB_TRY(kb_source_decode(arena, path, bytes, &file.text));
    KB_APPEND(arena, snapshot->files, file);
    return NULL;
}

static kb_error *find_or_read(kb_arena *arena, kb_snapshot *snapshot, const char *path,
                              size_t *out_index)
{
    const char *real = kb_os_real_path(arena, path);
    for (*out_index = 0; *out_index < snapshot->files.count; ++*out_index)
        if (real && kb_equal(snapshot->files.items[*out_index].path, real)) return NULL;
    kb_bytes bytes;
    KB_TRY(kb_os_read(arena, path, KB_SOURCE_LIMIT, &bytes));
    /* Like a compiler, look for includes beside a symbolic link, not beside its target. */
    const char *folder = kb_os_real_path(arena, kb_folder_of(arena, path));
    return add(arena, snapshot, real ? real : kb_copy_string(arena, path), folder ? folder : ".",
               bytes);
}

kb_error *kb_snapshot_add_file(kb_arena *arena, kb_snapshot *snapshot, const char *path)
{
    size_t index;
    return find_or_read(arena, snapshot, path, &index);
}

kb_error *kb_snapshot_add_text(kb_arena *arena, kb_snapshot *snapshot, kb_bytes text)
{
    if (text.size > KB_SOURCE_LIMIT)
        return kb_errorf(KB_ERR_VALUE, "the source is over the limit of %d MiB",
                         KB_SOURCE_LIMIT >> 20);
    const char *here = kb_os_real_path(arena, ".");
    return add(arena, snapshot, "<source>", here ? here : ".", text);
}

typedef struct walk {
    kb_arena *arena;
    kb_snapshot *snapshot;
    const kb_strings *folders;
    kb_map system_includes;
} walk;

static const char *existing(kb_arena *arena, const char *folder, const char *name)
{
    const char *path = *name == '/' ? name : kb_format(arena, "%s/%s", folder, name);
    return kb_os_is_file(path) ? path : NULL;
}

/* Finds the token after the next `#include` or `__has_include(`. Returns false at the end. */
static bool next_include(kb_lexer *lexer, kb_token *out_first, bool *out_is_has_include)
{
    for (kb_token token; (token = kb_lex(lexer)).kind;) {
        bool is_directive = kb_token_starts_directive(&token);
        if (is_directive) token = kb_lex_in_line(lexer);
        if (is_directive
                ? !kb_token_is(&token, "include")
                : !kb_token_is(&token, "__has_include") || *kb_lex_in_line(lexer).text != '(')
            continue;
        *out_first = kb_lex_in_line(lexer);
        *out_is_has_include = !is_directive;
        return true;
    }
    return false;
}

/* Returns the length of the name inside the quotes or brackets, or 0 if a macro gives the name. */
static size_t name_size(kb_token first)
{
    if (!first.kind || (*first.text != '"' && *first.text != '<')) return 0;
    size_t size = strcspn(first.text + 1, *first.text == '"' ? "\"\n" : ">\n");
    return first.text[1 + size] == '\n' || !first.text[1 + size] ? 0 : size;
}

bool kb_source_searches_its_folder(const kb_source_file *file)
{
    kb_lexer lexer = kb_lexer_new(file->text);
    kb_token first;
    for (bool is_has_include; next_include(&lexer, &first, &is_has_include);)
        if (!name_size(first) || (is_has_include && *first.text == '"')) return true;
    return false;
}

/* Returns `beside` if it is not NULL, and else searches the include folders for `name`. If no
 * folder has it, records `name` as a system header and returns NULL. */
static const char *search(walk *w, const char *beside, const char *name)
{
    const char *path = beside;
    for (size_t i = 0; !path && i < w->folders->count; i++)
        path = existing(w->arena, w->folders->items[i], name);
    if (path) return path;
    if (kb_set_add(w->arena, &w->system_includes, name))
        KB_APPEND(w->arena, w->snapshot->system_includes, name);
    return NULL;
}

static kb_error *follow(walk *w, size_t from, kb_token first, bool is_has_include)
{
    kb_snapshot *snapshot = w->snapshot;
    bool quoted = *first.text == '"';
    size_t size = name_size(first);
    if (!size) {
        snapshot->is_partial = true;
        return NULL;
    }
    char *name = kb_copy(w->arena, first.text + 1, size);
    for (char *at = name; (at = strchr(at, '\\'));) *at = '/'; /* As written on Windows. */

    const char *beside =
                   quoted ? existing(w->arena, snapshot->files.items[from].folder, name) : NULL,
               *path = search(w, beside, name);
    if (!path) return NULL;
    /* A true __has_include is rewritten to name the file that contains it, which always exists. */
    kb_include include = {first.text, first.text + size + 2, from};
    if (!is_has_include) KB_TRY(find_or_read(w->arena, snapshot, path, &include.file));
    kb_source_file *files = snapshot->files.items;
    files[include.file].is_own |= beside && files[from].is_own;
    KB_APPEND(w->arena, files[from].includes, include);
    return NULL;
}

static kb_error *follow_all(walk *w, size_t file)
{
    kb_lexer lexer = kb_lexer_new(w->snapshot->files.items[file].text);
    kb_token first;
    for (bool is_has_include; next_include(&lexer, &first, &is_has_include);)
        KB_TRY(follow(w, file, first, is_has_include));
    return NULL;
}

kb_error *kb_snapshot_complete(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders)
{
    walk w = {arena, snapshot, folders, {0}};
    snapshot->unit_count = snapshot->files.count;
    KB_EACH (file, snapshot->files) file->is_own = true;
    for (size_t i = 0; i < snapshot->files.count; i++) KB_TRY(follow_all(&w, i));
    return NULL;
}

kb_error *kb_snapshot_pre_include(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders,
                                  const char **name)
{
    walk w = {arena, snapshot, folders, {0}};
    const char *beside = existing(arena, ".", *name);
    for (size_t unit = 0; !beside && unit < snapshot->unit_count; unit++)
        beside = existing(arena, snapshot->files.items[unit].folder, *name);
    const char *path = search(&w, beside, *name);
    if (!path) return NULL;
    size_t file, followed = snapshot->files.count;
    KB_TRY(find_or_read(arena, snapshot, path, &file));
    snapshot->files.items[file].is_own |= beside != NULL;
    *name = kb_snapshot_copy_name(arena, file);
    while (followed < snapshot->files.count) KB_TRY(follow_all(&w, followed++));
    return NULL;
}

kb_hash kb_snapshot_hash(const kb_snapshot *snapshot)
{
    kb_hash hash = {0};
    size_t counts[] = {snapshot->unit_count, snapshot->files.count};
    kb_hash_add(&hash, counts, sizeof counts);
    KB_EACH (file, snapshot->files) {
        kb_hash_add_string(&hash, file->path);
        kb_hash_add_string(&hash, file->text);
        kb_hash_add_string(&hash, snapshot->is_partial ? file->folder : NULL);
        KB_EACH (include, file->includes) {
            size_t found[] = {(size_t)(include->start - file->text), include->file};
            kb_hash_add(&hash, found, sizeof found);
        }
        kb_hash_add(&hash, &file->is_own, sizeof file->is_own);
    }
    KB_EACH (name, snapshot->system_includes) kb_hash_add_string(&hash, *name);
    return hash;
}

const char *kb_snapshot_copy_name(kb_arena *arena, size_t file)
{
    return kb_format(arena, "kb_file_%zu.h", file);
}

const char *kb_source_marked_path(kb_arena *arena, const kb_source_file *file)
{
    return kb_replaced(arena, file->path, "\r", "_");
}

/* Whether any path has a carriage return or invalid UTF-8. Compilers fail on __FILE__ in such a
 * file, since they do not escape the path. */
static bool has_raw_path(const kb_snapshot *snapshot)
{
    KB_EACH (file, snapshot->files)
        if (strchr(file->path, '\r') || !kb_is_utf8(file->path, strlen(file->path))) return true;
    return false;
}

const char *kb_snapshot_copy(kb_arena *arena, const kb_snapshot *snapshot, size_t file,
                             kb_edits edits)
{
    const kb_source_file *source = &snapshot->files.items[file];
    KB_EACH (include, source->includes)
        kb_edit_replace(arena, &edits, include->start, include->end,
                        kb_format(arena, "\"%s\"", kb_snapshot_copy_name(arena, include->file)));
    kb_text copy = kb_text_new(arena);
    bool defines_file = has_raw_path(snapshot); /* In all files, or headers would inherit it. */
    if (defines_file) {
        kb_text_put(&copy, "#pragma push_macro(\"__FILE__\")\n#undef __FILE__\n#define __FILE__ ");
        kb_text_quote(&copy, source->path);
        kb_text_put(&copy, "\n");
    }
    kb_text_put(&copy, "#line 1 ");
    kb_text_quote(&copy, kb_source_marked_path(arena, source));
    kb_text_put(&copy, "\n");
    kb_text_put(&copy, kb_edits_apply(arena, &edits, source->text));
    if (defines_file) kb_text_put(&copy, "\n#pragma pop_macro(\"__FILE__\")\n");
    return copy.data;
}
