/* A source must give the same results whether NVRTC or nvcc compiles it. This file finds what NVRTC
 * would read differently. tests/compile/test_compilers_agree.py tests its lists against both. */
#include "compile/nvrtc/nvrtc.h"
#include "compile/options.h"

/* The math functions that guest/nvrtc/kb_overloads.h overloads, and those that it replaces. */
#define PROMOTING "atan2 fdim fma fmax fmin fmod hypot nextafter remainder remquo"
#define RENAMED "pow isfinite isinf isnan signbit"

/* Reserved names and standard macros that both compilers define alike, or that neither defines. */
static const char ALIKE[] =
    "__CUDACC__ __CUDACC_VER_* __CUDACC_DEBUG__ __CUDA_ARCH* __CUDA_NO_* __cplusplus __host__ "
    "__device__ __global__ __forceinline__ __FILE__ __LINE__ __VA_ARGS__ _WIN* _MSC_* _DEBUG "
    "__APPLE__ __HIP* __INTELLISENSE__ M_E M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI M_LN2 "
    "M_LN10 "
    "M_LOG2E M_LOG10E M_SQRT2 M_SQRT1_2 CHAR_BIT SCHAR_MAX SCHAR_MIN UCHAR_MAX SHRT_MAX SHRT_MIN "
    "USHRT_MAX INT_MAX INT_MIN UINT_MAX LONG_MAX LONG_MIN ULONG_MAX LLONG_MAX LLONG_MIN ULLONG_MAX";

/* Macros that kernbind always defines for NVRTC, but that nvcc gets only from one of `headers`. */
static const struct {
    const char *headers, *macros;
} ALIKE_IF_INCLUDED[] = {
    {"cuda.h", "CUDA_VERSION"},
    {"float.h cfloat", "FLT_MANT_DIG FLT_MAX FLT_MIN FLT_EPSILON DBL_MANT_DIG DBL_MAX DBL_MIN "
                       "DBL_EPSILON"},
    {"stdint.h cstdint",
     "INT8_M* INT16_M* INT32_M* INT64_M* UINT8_MAX UINT16_MAX UINT32_MAX UINT64_MAX INTPTR_M* "
     "UINTPTR_MAX PTRDIFF_M* SIZE_MAX"}};

/* Macros that NVRTC and nvcc may define differently, besides those that start with '_'. */
static const char LIBRARY_MACROS[] =
    "ADJ_* AIO_PRIO_* BC_BASE_MAX BC_DIM_MAX BC_SCALE_MAX BC_STRING_MAX BIG_ENDIAN BOOL_MAX "
    "BOOL_WIDTH BUFSIZ BYTE_ORDER CHARCLASS_* CHAR_M* CHAR_WIDTH CLOCKS_PER_SEC CLOCK_* "
    "COLL_WEIGHTS_MAX CUDAAPI CUDA_ARRAY3D_* CUDA_CB CUDA_COOPERATIVE_* "
    "CUDA_DOUBLE_MATH_FUNCTIONS CUDA_EXTERNAL_* CUDA_NVSCISYNC_* CUDA_VERSION CU_* DBL_* "
    "DECIMAL_DIG DELAYTIMER_MAX EOF EXIT_* EXPR_NEST_MAX FD_* FILENAME_MAX FLT_* FOPEN_MAX FP_* "
    "HOST_NAME_MAX HUGE_VAL* INT16_* INT32_* INT64_* INT8_* INTMAX_* INTPTR_* INT_FAST* "
    "INT_LEAST* INT_WIDTH IOV_MAX LDBL_* LINE_MAX LITTLE_ENDIAN LLONG_* LOGIN_NAME_MAX LONG_* "
    "L_ctermid L_cuserid L_tmpnam MATH_ERR* MAXFLOAT MAX_CANON MAX_INPUT MB_CUR_MAX MB_LEN_MAX "
    "MOD_* MQ_PRIO_MAX M_1_PI* M_2_* M_E* M_LN* M_LOG* M_PI* M_SQRT* NAME_MAX NFDBITS NGROUPS_MAX "
    "NL_* NV_* NZERO PATH_MAX PDP_ENDIAN PIPE_BUF PTHREAD_* PTRDIFF_* P_tmpdir RAND_MAX RENAME_* "
    "RESOURCE_ABI_* RE_DUP_MAX RTSIG_MAX SCHAR_* SEEK_* SEM_VALUE_MAX SHRT_* SIG_ATOMIC_* "
    "SIZE_MAX SIZE_WIDTH SNAN* SSIZE_MAX STA_* TIMER_ABSTIME TIME_UTC TMP_MAX TTY_NAME_MAX "
    "UCHAR_* UINT* ULLONG_* ULONG_* USHRT_* WCHAR_* WCONTINUED WEXIT* WIF* WINT_* WNOHANG WNOWAIT "
    "WORD_BIT WSTOP* WTERMSIG WUNTRACED XATTR_* alloca assert_perror be16* be32* be64* cu* htobe* "
    "htole* is* le16* le32* le64* math_errhandling offsetof stderr stdin stdout strdupa strndupa "
    "toascii*";

typedef struct scan {
    kb_arena *arena;
    kb_map bodies;     /* From a macro's name to the words of all its definitions. */
    kb_strings tested; /* The names that an #if or #elif depends on. */
    kb_map calls;      /* The names in RENAMED that the source uses. */
    bool differs, can_rename, needs_overloads;
} scan;

static const char *text_of(scan *s, const kb_token *token)
{
    return kb_copy(s->arena, token->text, token->size);
}

/* Whether `#ifndef name`, which `lexer` has just read, is a header guard with a reserved name. */
static bool is_header_guard(kb_lexer lexer, const kb_token *name)
{
    kb_token hash = kb_lex(&lexer), directive = kb_lex_in_line(&lexer),
             defined = kb_lex_in_line(&lexer);
    return *name->text == '_' && kb_token_starts_directive(&hash) &&
           kb_token_is(&directive, "define") && defined.size == name->size &&
           !memcmp(defined.text, name->text, name->size) && !kb_lex_in_line(&lexer).kind;
}

/* Records the names in a #define or a condition. `lexer` is just after the '#'. */
static void read_directive(scan *s, kb_lexer lexer)
{
    kb_token directive = kb_lex_in_line(&lexer), token = kb_lex_in_line(&lexer);
    kb_strings *names = &s->tested;
    if (kb_token_is(&directive, "define")) {
        void **body = kb_map_at(s->arena, &s->bodies, text_of(s, &token));
        if (!*body) *body = KB_NEW(s->arena, kb_strings);
        names = *body;
    } else if (!kb_token_in(&directive, "if* elif*") ||
               (kb_token_is(&directive, "ifndef") && is_header_guard(lexer, &token))) {
        return;
    }
    for (; token.kind; token = kb_lex_in_line(&lexer))
        if (token.kind == KB_TOKEN_WORD) KB_APPEND(s->arena, *names, text_of(s, &token));
}

static bool is_wide_beyond_ascii(const kb_token *last, const kb_token *token)
{
    if (token->kind != KB_TOKEN_LITERAL) return false;
    bool is_ascii = true;
    for (size_t i = 0; i < token->size; i++) is_ascii &= !(token->text[i] & 0x80);
    return !is_ascii && (kb_token_in(last, "L u U") || strchr("LuU", *token->text));
}

static void read_text(scan *s, const char *text)
{
    kb_lexer lexer = kb_lexer_new(text);
    s->needs_overloads |= strstr(text, "##") != NULL; /* A macro may paste a name together. */
    for (kb_token token, last = {0}; (token = kb_lex(&lexer)).kind; last = token) {
        if (kb_token_starts_directive(&token)) read_directive(s, lexer);
        s->needs_overloads |= kb_token_in(&token, PROMOTING " " RENAMED);
        if (kb_token_in(&token, RENAMED)) {
            kb_lexer ahead = lexer;
            /* Rename only calls: a kernel or a variable of that name must keep it. */
            s->can_rename &= *kb_lex(&ahead).text == '(' && !kb_token_is(&last, "void");
            kb_set_add(s->arena, &s->calls, text_of(s, &token));
        }
        s->differs |=
            kb_token_in(&token, "int_fast* uint_fast*"); /* libcu++ makes them narrower. */
        /* NVRTC ignores these attributes, and reads each byte of a wide literal as a character. */
        s->differs |= kb_token_is(&token, "no_unique_address") ||
                      (kb_token_in(&last, "gnu __gnu__") && *token.text == ':') ||
                      is_wide_beyond_ascii(&last, &token);
    }
}

static bool may_differ(const kb_snapshot *snapshot, const char *macro)
{
    for (size_t i = 0; i < KB_COUNT(ALIKE_IF_INCLUDED); i++)
        KB_EACH (header, snapshot->system_includes)
            if (kb_name_in(*header, ALIKE_IF_INCLUDED[i].headers) &&
                kb_name_in(macro, ALIKE_IF_INCLUDED[i].macros))
                return false;
    return !kb_name_in(macro, ALIKE) && (*macro == '_' || kb_name_in(macro, LIBRARY_MACROS));
}

/* `more` is text for the prelude, which must come before any function is renamed. */
static kb_nvrtc_parity conclude(scan *s, const kb_job *job, const char *more)
{
    KB_EACH (decl, job->outline.decls)
        if (decl->kind == KB_DECL_VARIABLE || (decl->flags & KB_DECL_GLOBAL))
            s->can_rename &= !kb_name_in(kb_unqualified(decl->name), RENAMED);

    kb_text prelude = kb_text_new(s->arena);
    kb_strings names = {0};
    kb_text_put(&prelude, "#include <kb_nvrtc.h>\n");
    if (s->needs_overloads) kb_text_put(&prelude, "#include <kb_overloads.h>\n");
    kb_text_put(&prelude, more);
    kb_split_words(s->arena, RENAMED, &names);
    KB_EACH (name, names)
        if (s->can_rename && kb_map_get(&s->calls, *name))
            kb_text_printf(&prelude, "#define %s __kb_%s\n", *name, *name);
    bool has_options = kb_nvcc_has_hidden_options(s->arena);
    return (kb_nvrtc_parity){prelude.data, s->differs || !s->can_rename || has_options};
}

kb_nvrtc_parity kb_nvrtc_parity_of(const kb_job *job)
{
    const kb_program *program = job->program;
    scan s = {job->arena, .can_rename = true};
    KB_EACH (define, program->defines) read_text(&s, *define);
    KB_EACH (file, program->snapshot.files) read_text(&s, file->text);
    for (size_t i = 0; i < s.tested.count; i++) {
        kb_strings *body = kb_map_get(&s.bodies, s.tested.items[i]);
        s.differs |= may_differ(&program->snapshot, s.tested.items[i]);
        while (body && body->count) KB_APPEND(s.arena, s.tested, body->items[--body->count]);
    }
    return conclude(&s, job, "");
}

kb_nvrtc_parity kb_nvrtc_parity_of_half(const kb_job *job, const char *text)
{
    scan s = {job->arena, .can_rename = true, .needs_overloads = true};
    read_text(&s, text);
    return conclude(&s, job, "#include <kb_device_half.h>\n");
}
