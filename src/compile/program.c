#include "compile/program.h"

#include "base/os.h"
#include "bundle/bundle.h"
#include "compile/options.h"
#include "source/lexer.h"

/* False if an open comment, an open raw string or a final backslash would swallow the next line. */
static bool ends_with_its_line(kb_arena *arena, const char *text)
{
    kb_lexer lexer = kb_lexer_new(kb_format(arena, "%s\n#", text));
    kb_token last = {0};
    for (kb_token token; (token = kb_lex(&lexer)).kind;) last = token;
    return !strpbrk(text, "\r\n") && last.line == 2 && kb_token_starts_directive(&last);
}

static kb_error *add_define(kb_arena *arena, kb_program *program, const char *define)
{
    size_t name = strcspn(define, "="), size = strlen(define);
    kb_lexer lexer = kb_lexer_new(define);
    kb_token first = kb_lex(&lexer);
    bool named = first.kind == KB_TOKEN_WORD && first.text == define &&
                 (first.size == name || define[first.size] == '(');
    if (!named || !ends_with_its_line(arena, define))
        return kb_errorf(KB_ERR_VALUE,
                         "the define '%s' must be a macro's name, with a value on one line",
                         define);
    KB_APPEND(arena, program->defines,
              kb_format(arena, "#define %.*s %s", (int)name, define,
                        name < size ? define + name + 1 : "1"));
    return NULL;
}

static kb_error *add_folder(kb_arena *arena, kb_strings *list, const char *path)
{
    /* As with a compiler's -I, a folder that does not exist is ignored. */
    const char *real = kb_os_real_path(arena, path);
    if (real) KB_APPEND(arena, *list, real);
    return NULL;
}

static kb_error *add_system_dir(kb_arena *arena, kb_program *program, const char *path)
{
    return add_folder(arena, &program->system_dirs, path);
}

static kb_error *add_include_dir(kb_arena *arena, kb_program *program, const char *path)
{
    /* A toolkit's or a framework's folder becomes a system folder: its headers are not the user's
     * source, and a toolkit's must not hide the CPU's stand-ins. */
    static const char *const signs[] = {"crt/host_defines.h",
                                        "features.h",
                                        "Python.h",
                                        "ATen/ATen.h",
                                        "torch/torch.h",
                                        "thrust/version.h",
                                        "tensorflow/core/framework/op.h"};
    for (size_t i = 0; i < KB_COUNT(signs); i++)
        if (kb_os_is_file(kb_format(arena, "%s/%s", path, signs[i])))
            return add_system_dir(arena, program, path);
    return add_folder(arena, &program->include_dirs, path);
}

static kb_error *add_library_dir(kb_arena *arena, kb_program *program, const char *path)
{
    return add_folder(arena, &program->library_dirs, path);
}

static kb_error *add_library(kb_arena *arena, kb_program *program, const char *name)
{
    const char *library =
        strchr(name, '/') ? kb_os_real_path(arena, name) : kb_copy_string(arena, name);
    if (!library) return kb_errorf(KB_ERR_FILE, "the library %s does not exist", name);
    KB_APPEND(arena, program->libraries, library);
    return NULL;
}

static kb_error *add_pre_include(kb_arena *arena, kb_program *program, const char *name)
{
    const char *path = kb_os_real_path(arena, name);
    if (!path) path = name;
    if (strpbrk(path, "\"\r\n")) return kb_errorf(KB_ERR_VALUE, "'%s' cannot be included", path);
    KB_APPEND(arena, program->defines, kb_format(arena, "#include \"%s\"", path));
    return NULL;
}

typedef kb_error *adder(kb_arena *arena, kb_program *program, const char *value);

static kb_error *add_all(kb_arena *arena, kb_program *program, const char *const *values,
                         adder *add)
{
    for (; values && *values; values++) KB_TRY(add(arena, program, *values));
    return NULL;
}

static kb_error *add_options(kb_arena *arena, kb_program *program, const char *const *options)
{
    static const struct {
        const char *flag;
        adder *add;
    } taken[] = {{"-D", add_define},
                 {"-I", add_include_dir},
                 {"--include-path", add_include_dir},
                 {"--define-macro", add_define},
                 {"-include", add_pre_include},
                 {"--pre-include", add_pre_include},
                 {"-isystem", add_system_dir},
                 {"-L", add_library_dir},
                 {"-l", add_library}};
    kb_strings all = kb_options_split(arena, options);
    KB_EACH (option, all) {
        bool is_last = option == all.items + all.count - 1;
        size_t i = 0;
        while (i < KB_COUNT(taken) && !kb_starts_with(*option, taken[i].flag)) i++;
        if (i == KB_COUNT(taken) || kb_name_in(*option, "-lineinfo -link -lib -ldir*")) {
            KB_APPEND(arena, program->options, *option);
            continue;
        }
        const char *value = *option + strlen(taken[i].flag);
        if (!*value && is_last)
            return kb_errorf(KB_ERR_VALUE, "the option %s needs a value", *option);
        KB_TRY(taken[i].add(arena, program, *value ? value + (*value == '=') : *++option));
    }
    return NULL;
}

/* Adds the headers that -include names to the snapshot. */
static kb_error *copy_pre_includes(kb_arena *arena, kb_program *program)
{
    static const char start[] = "#include \"";
    KB_EACH (define, program->defines) {
        if (!kb_starts_with(*define, start)) continue;
        const char *name = kb_copy(arena, *define + strlen(start), strlen(*define) - sizeof start);
        KB_TRY(kb_snapshot_pre_include(arena, &program->snapshot, &program->include_dirs, &name));
        *define = kb_format(arena, "%s%s\"", start, name);
    }
    return NULL;
}

#define LISTS_OF(program)                                                      \
    {&(program)->defines,   &(program)->include_dirs, &(program)->system_dirs, \
     &(program)->libraries, &(program)->library_dirs, &(program)->options}

/* Never change this hash: ops' names come from it, and exported programs store those names. */
static kb_hash identity_of(const kb_program *program)
{
    kb_hash identity = {0};
    KB_EACH (file, program->snapshot.files) kb_hash_add_string(&identity, file->text);
    KB_EACH (define, program->defines) kb_hash_add_string(&identity, *define);
    KB_EACH (option, program->options) kb_hash_add_string(&identity, *option);
    return identity;
}

static void set_hash(kb_program *program)
{
    program->hash = kb_snapshot_hash(&program->snapshot);
    const kb_strings *lists[] = LISTS_OF(program);
    for (size_t i = 0; i < KB_COUNT(lists); i++) {
        kb_hash_add(&program->hash, &lists[i]->count, sizeof lists[i]->count);
        KB_EACH (item, *lists[i]) kb_hash_add_string(&program->hash, *item);
    }
    program->identity = identity_of(program);
}

kb_program kb_program_relocated(kb_arena *arena, const kb_program *program)
{
    kb_program copy = *program;
    const char *first = NULL;
    size_t shared = 0;
    KB_EACH (file, program->snapshot.files) {
        if (*file->path != '/') continue;
        if (!first) shared = strlen(first = file->path);
        while (first[shared - 1] != '/' || strncmp(first, file->path, shared) != 0) shared--;
    }
    copy.snapshot.files.items = kb_copy(arena, program->snapshot.files.items,
                                        program->snapshot.files.count * sizeof(kb_source_file));
    KB_EACH (file, copy.snapshot.files)
        if (*file->path == '/') file->path += shared;
    set_hash(&copy);
    return copy;
}

kb_error *kb_program_init(kb_arena *arena, const char *const *paths, size_t path_count,
                          kb_bytes text, const kb_load_options *options, kb_program *out)
{
    *out = (kb_program){.callbacks = kb_program_callbacks(options),
                        .macro_includes = KB_MAKE(arena, kb_macro_includes, .arena = arena)};
    KB_TRY(add_all(arena, out, options->defines, add_define));
    KB_TRY(add_all(arena, out, options->include_dirs, add_include_dir));
    KB_TRY(add_all(arena, out, options->libraries, add_library));
    KB_TRY(add_options(arena, out, options->options));

    if (!paths) KB_TRY(kb_snapshot_add_text(arena, &out->snapshot, text));
    for (size_t i = 0; paths && i < path_count; i++) {
        if (kb_is_bundle_file(paths[i]))
            return kb_errorf(KB_ERR_VALUE, "%s is a bundle, not a source; load it by itself",
                             paths[i]);
        if (kb_is_library_file(paths[i]))
            return kb_errorf(
                KB_ERR_VALUE,
                "%s is a library, not a source; load it by itself, or name it in libraries=",
                paths[i]);
        KB_TRY(kb_snapshot_add_file(arena, &out->snapshot, paths[i]));
    }
    KB_TRY(kb_snapshot_complete(arena, &out->snapshot, &out->include_dirs));
    KB_EACH (define, out->defines)
        if (kb_starts_with(*define, "#include")) out->former_identity = identity_of(out);
    KB_TRY(copy_pre_includes(arena, out));
    set_hash(out);
    return NULL;
}

static void code_file(kb_codec *codec, kb_source_file *file, size_t file_count)
{
    kb_codec_string(codec, &file->path);
    kb_codec_string(codec, &file->folder);
    kb_codec_string(codec, &file->text);
    KB_CODE_NUMBER(codec, file->is_own);
    KB_CODE_LIST(codec, file->includes);
    size_t size = strlen(file->text), done = 0;
    KB_EACH (include, file->includes) {
        size_t start = kb_codec_number(codec, (uintptr_t)include->start - (uintptr_t)file->text),
               end = kb_codec_number(codec, (uintptr_t)include->end - (uintptr_t)file->text);
        KB_CODE_NUMBER(codec, include->file);
        if (start < done || end < start || end > size || include->file >= file_count) {
            codec->in.failed = true;
            return;
        }
        done = end;
        if (!codec->writing)
            *include = (kb_include){file->text + start, file->text + end, include->file};
    }
}

void kb_program_code(kb_codec *codec, kb_program *program, size_t least_units)
{
    kb_snapshot *snapshot = &program->snapshot;
    KB_CODE_LIST(codec, snapshot->files);
    KB_EACH (file, snapshot->files) code_file(codec, file, snapshot->files.count);
    KB_CODE_NUMBER(codec, snapshot->unit_count);
    KB_CODE_NUMBER(codec, snapshot->is_partial);
    kb_codec_strings(codec, &snapshot->system_includes);
    if (!codec->writing)
        program->macro_includes = KB_MAKE(codec->arena, kb_macro_includes, .arena = codec->arena);
    kb_codec_strings(codec, &program->macro_includes->headers);
    kb_strings *lists[] = LISTS_OF(program);
    for (size_t i = 0; i < KB_COUNT(lists); i++) kb_codec_strings(codec, lists[i]);
    if (snapshot->unit_count < least_units || snapshot->unit_count > snapshot->files.count)
        codec->in.failed = true;
    if (!codec->writing && !codec->in.failed) set_hash(program);
}

const char *kb_program_option(const kb_program *program, const char *words)
{
    KB_EACH (option, program->options) {
        if (kb_name_in(*option, words)) return *option;
        option += kb_name_in(*option, KB_FORWARDING_FLAGS);
    }
    return NULL;
}

kb_strings kb_program_locate(kb_arena *arena, const kb_program *program, const char *what,
                             const char *name)
{
    char lines[8192] = "";
    const kb_load_options *callbacks = &program->callbacks;
    bool found =
        callbacks->locate && callbacks->locate(callbacks->context, what, name, lines, sizeof lines);
    return kb_split(arena, found ? lines : NULL, '\n');
}

bool kb_program_defines(const kb_program *program, const char *macro)
{
    static const char start[] = "#define ";
    KB_EACH (define, program->defines)
        if (kb_starts_with(*define, start) &&
            kb_word_in(*define + strlen(start), strcspn(*define + strlen(start), " "), macro))
            return true;
    return false;
}
