/* Takes the C and C++ libraries' headers out of a preprocessed unit, since NVRTC cannot read them.
 * CUDA's headers for device code have another form for NVRTC, so each becomes an #include again. */
#include "source/halves.h"

/* CUDA's headers for device code. One is included only if the device half has one of its words,
 * even inside a name, because most take NVRTC longer to read than a small source does. */
static const struct {
    const char *headers, *words;
} for_device[] = {
    {"cuda_fp16.h", "half"},
    {"cuda_bf16.h", "bfloat16"},
    {"cuda_fp8.h cuda_fp6.h cuda_fp4.h", "fp8 fp6 fp4"},
    {"cuComplex.h", "Complex cuC"},
    {"mma.h", "nvcuda"},
    {"cooperative_groups*", "cooperative_groups"},
    {"curand_kernel.h", "curand"},
    {"cuda_pipeline* cuda_awbarrier*", "pipeline mbarrier nvcuda"},
    {"cuda/* nv/*", "cuda:: cuda; nv::"},
    {"cub/*", "cub"},
};

static const char CUB_CLASSES[] = "BlockAdjacentDifference BlockDiscontinuity BlockExchange "
                                  "BlockHistogram BlockLoad BlockMergeSort "
                                  "BlockRadixRank BlockRadixSort BlockReduce BlockScan "
                                  "BlockShuffle BlockStore WarpExchange WarpLoad "
                                  "WarpMergeSort WarpReduce WarpScan WarpStore";

static const char INCLUDE[] = "\n#include <";

typedef struct filter {
    kb_arena *arena;
    const kb_snapshot *snapshot;
    const kb_strings *cuda_folders;
    kb_text out;
    bool is_kept; /* Whether the current file's text is. */
    int depth;    /* Of includes. */
    /* The depth of the outermost open header that NVRTC reads or has built in; else 0. */
    int covered_depth;
} filter;

static size_t row_of(const char *header)
{
    size_t row = 0;
    while (row < KB_COUNT(for_device) && !kb_name_in(header, for_device[row].headers)) row++;
    return row;
}

/* Returns the name by which to include `path` if it is one of CUDA's headers; else NULL. */
static const char *cuda_header(const filter *f, const char *path)
{
    const char *name = NULL;
    KB_EACH (folder, *f->cuda_folders) { /* One may be inside another, so take the longest. */
        size_t size = strlen(*folder);
        if (kb_starts_with(path, *folder) && path[size] == '/' && (!name || path + size > name))
            name = path + size + 1;
    }
    return name;
}

/* Handles a line marker: # 12 "path" flags. Flag 1 enters an included file, and 2 returns. */
static void read_marker(filter *f, const kb_token *number, kb_lexer lexer)
{
    kb_token name = kb_lex_in_line(&lexer), flag = kb_lex_in_line(&lexer);
    if (name.kind != KB_TOKEN_LITERAL || name.size < 2) return;
    const char *path = kb_marker_path(f->arena, &name);
    if (kb_token_is(&flag, "2") && f->depth-- == f->covered_depth) f->covered_depth = 0;
    f->depth += kb_token_is(&flag, "1");
    const char *in_cuda = cuda_header(f, path),
               *header = kb_token_is(&flag, "1") && !f->covered_depth ? in_cuda : NULL;
    if (header && row_of(header) < KB_COUNT(for_device)) {
        kb_text_printf(&f->out, "%s%s>\n", INCLUDE, header);
        f->covered_depth = f->depth;
    } else if (header && kb_equal(header, "cuda_runtime.h")) {
        f->covered_depth = f->depth;
    }
    f->is_kept = !kb_token_is(number, "0") && !f->covered_depth &&
                 (kb_starts_with(path, "kb_") ||
                  (in_cuda && kb_name_in(in_cuda, "cu* nv* library_types.h")) ||
                  kb_marker_file(f->arena, f->snapshot, path) != KB_FILE_SYSTEM);
    if (f->is_kept)
        kb_text_printf(&f->out, "\n#line %.*s %.*s", (int)number->size, number->text,
                       (int)name.size, name.text);
}

/* Whether a macro may be a setting for CUDA's headers. The text is already expanded, so a macro
 * that has parameters or lower-case letters, and so may name itself, is never one. */
static bool is_setting(const kb_token *macro)
{
    for (size_t i = 0; i < macro->size; i++)
        if (macro->text[i] >= 'a' && macro->text[i] <= 'z') return false;
    return *kb_token_end(macro) != '(' &&
           kb_token_in(macro,
                       "__CUDA_* _CG_* _CCCL* _LIBCUDACXX* CUDA_NO_* CUB_* CCCL_* LIBCUDACXX* "
                       "NDEBUG QUALIFIERS");
}

/* Handles the directive at `hash`, and leaves `lexer` at the end of its line. */
static void read_directive(filter *f, const kb_token *hash, kb_lexer *lexer)
{
    kb_token first = kb_lex_in_line(lexer);
    if (first.kind == KB_TOKEN_NUMBER) read_marker(f, &first, *lexer);
    kb_token second = kb_lex_in_line(lexer);
    lexer->at += strcspn(lexer->at, "\n");
    bool stays =
        kb_token_in(&first, "define undef")
            ? is_setting(&second)
            : kb_token_is(&first, "pragma") &&
                  !kb_token_in(&second, "GCC clang omp message nv_* diag_* hd_warning_disable");
    if (stays && f->is_kept) kb_text_add(&f->out, hash->text, (size_t)(lexer->at - hash->text));
}

/* strstr would do, but under AddressSanitizer it measures the whole text on each call. */
static const char *next_line_marker(const char *text)
{
    while ((text = strchr(text, '\n')) && (text[1] != '#' || text[2] != ' ')) text++;
    return text;
}

static const char *filtered(filter *f, const char *text)
{
    for (kb_lexer lexer = kb_lexer_new(text);;) {
        kb_token token = kb_lex(&lexer);
        if (token.kind && !kb_token_starts_directive(&token)) continue;
        if (f->is_kept) kb_text_add(&f->out, text, (size_t)(token.text - text));
        if (!token.kind) return f->out.data;
        read_directive(f, &token, &lexer);
        text = lexer.at;
        const char *marker = f->is_kept ? NULL : next_line_marker(text);
        if (marker) lexer.at = marker;
    }
}

const char *kb_device_text_of(kb_arena *arena, const kb_snapshot *snapshot,
                              const char *preprocessed, const kb_strings *cuda_folders)
{
    filter f = {arena, snapshot, cuda_folders, kb_text_new(arena)};
    return kb_with_ascii_names(arena, filtered(&f, preprocessed), '\\');
}

kb_device_source kb_device_source_of(kb_arena *arena, const kb_snapshot *snapshot,
                                     const char *device_text)
{
    kb_device_source source = {device_text};
    source.tokens = kb_tokenize_preprocessed(arena, snapshot, source.text, true, &(kb_strings){0});
    source.items = kb_items_of(arena, &source.tokens);
    return source;
}

static bool has_any(kb_arena *arena, const char *code, const char *words)
{
    kb_strings each = {0};
    kb_split_words(arena, words, &each);
    KB_EACH (word, each)
        if (strstr(code, *word)) return true;
    return false;
}

static void put_include(kb_text *out, const char *header, const char *code)
{
    if (kb_name_in(header, "cuda_pipeline* cuda_awbarrier* cooperative_groups/memcpy_async.h"))
        kb_text_put(out, "#define KB_WITH_PIPELINE\n#include <kb_cuda_std.h>\n");
    else if (kb_name_in(header, "cuda/* cub/* cooperative_groups* curand*"))
        kb_text_put(out, "#include <kb_cuda_std.h>\n");
    if (!kb_equal(header, "cub/cub.cuh")) {
        kb_text_printf(out, "#include <%s>\n", header);
        return;
    }
    /* NVRTC cannot read all of CUB, so include only the classes that the code names. */
    kb_strings classes = {0};
    kb_split_words(out->arena, CUB_CLASSES, &classes);
    kb_text_put(out, "#include <cub/util_type.cuh>\n#include <cub/thread/thread_operators.cuh>\n");
    KB_EACH (name, classes)
        if (strstr(code, *name))
            kb_text_printf(out, "#include <cub/%s/%s.cuh>\n", **name == 'B' ? "block" : "warp",
                           kb_snake_case(out->arena, *name));
}

const char *kb_device_text_trim(kb_arena *arena, const char *text, const char *also,
                                kb_strings *out_headers)
{
    kb_text code = kb_text_new(arena), trimmed = kb_text_new(arena);
    kb_strings lines = kb_split(arena, text, '\n');
    kb_text_put(&code, also);
    KB_EACH (line, lines)
        if (**line != '#') kb_text_put(&code, kb_without_spaces(arena, *line));
    KB_EACH (line, lines) {
        if (kb_starts_with(*line, INCLUDE + 1)) {
            const char *name = *line + strlen(INCLUDE + 1),
                       *header = kb_copy(arena, name, strcspn(name, ">"));
            size_t row = row_of(header);
            if (row < KB_COUNT(for_device) && !has_any(arena, code.data, for_device[row].words))
                continue;
            KB_APPEND(arena, *out_headers, header);
            put_include(&trimmed, header, code.data);
            continue;
        }
        kb_text_printf(&trimmed, "%s\n", *line);
    }
    return trimmed.data;
}
