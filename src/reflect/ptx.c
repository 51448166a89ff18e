#include "reflect/ptx.h"

#include "reflect/ptx_words.h"

/* Returns the size in bytes of a type such as ".b32", or 0 for any other word. */
static size_t type_size(word w)
{
    return is(w, ".b* .u* .s* .f*") && w.size > 2 ? number((word){w.text + 2, w.size - 2}) / 8 : 0;
}

static kb_ptx_symbol *add_symbol(kb_arena *arena, kb_ptx *ptx, word name)
{
    kb_ptx_symbol *symbol = KB_MAKE(arena, kb_ptx_symbol, kb_copy(arena, name.text, name.size));
    *kb_map_at(arena, &ptx->symbols, symbol->name) = symbol;
    return symbol;
}

/* Parses a parameter such as `.param .align 16 .b8 name[96]`. */
static kb_ptx_param parse_param(const char *at)
{
    kb_ptx_param param = {0};
    for (word w; (w = next_word(&at)).size && *w.text == '.';) {
        if (is(w, ".align")) {
            size_t alignment = number(next_word(&at));
            if (!param.size) param.alignment = alignment; /* A later .align is the pointee's. */
        } else if (type_size(w)) {
            param.size = type_size(w);
        }
    }
    size_t count = number(next_word(&at));
    if (count) param.size *= count;
    return param;
}

/* Parses a variable such as `.global .attribute(.managed) .align 4 .u32 name = value;`. */
static kb_ptx_symbol *parse_variable(kb_arena *arena, kb_ptx *ptx, const char *at, uint32_t flags)
{
    word w;
    size_t size = 0, alignment = 1;
    while ((w = next_word(&at)).size && *w.text == '.') {
        if (is(w, ".managed")) flags |= KB_GLOBAL_MANAGED;
        if (is(w, ".align")) alignment = number(next_word(&at));
        if (type_size(w)) size = type_size(w);
    }
    kb_ptx_symbol *symbol = add_symbol(arena, ptx, w);
    symbol->flags = flags;
    symbol->size = *at == '[' ? size * strtoull(at + 1, NULL, 10) : size;
    symbol->alignment = alignment ? alignment : 1;
    symbol->after_name = at;
    KB_APPEND(arena, ptx->variables, symbol);
    at += strcspn(at, "=\n");
    if (!is(next_word(&at), "=")) return symbol;
    w = next_word(&at);
    symbol->initializer = kb_copy(arena, w.text, w.size);
    return symbol;
}

/* Appends a line of numbers, of `size` bytes each, to a debug section. Labels read as 0. */
static void parse_data(kb_text *section, const char *at, size_t size)
{
    for (word w; size <= 8 && (w = next_word(&at)).size;) {
        uint64_t value = number(w);
        for (size_t i = 0; i < size; i++, value >>= 8)
            kb_text_add(section, &(unsigned char){value & 0xff}, 1);
    }
}

kb_ptx kb_ptx_parse(kb_arena *arena, const char *text)
{
    kb_ptx ptx = {0};
    kb_text info = kb_text_new(arena), abbrev = kb_text_new(arena), *section = NULL;
    kb_ptx_symbol *kernel = NULL;
    for (const char *line = text; *line; line = next_line(line)) {
        const char *at = line;
        word w = next_word(&at), linkage = w;
        if (is(w, ".visible .weak .common .extern")) w = next_word(&at);
        if (is(linkage, ".extern") && is(w, ".func")) {
            word name = function_name(at);
            KB_APPEND(arena, ptx.extern_functions, kb_copy(arena, name.text, name.size));
        }
        if (is(linkage, ".extern") && !is(w, ".global .const")) w.size = 0;
        if (kernel && is(w, ".param")) {
            KB_APPEND(arena, kernel->params, parse_param(at));
            continue;
        }
        if (w.size || *line != '(') kernel = NULL;
        if (is(w, ".entry")) {
            kernel = add_symbol(arena, &ptx, next_word(&at));
            kernel->is_kernel = true;
            KB_APPEND(arena, ptx.kernels, kernel);
        } else if (is(w, ".global .const")) {
            kb_ptx_symbol *variable = parse_variable(
                arena, &ptx, at, KB_GLOBAL_DEVICE | (is(w, ".const") ? KB_GLOBAL_CONSTANT : 0));
            variable->is_internal = linkage.text == w.text;
            variable->is_extern = is(linkage, ".extern");
        } else if (is(w, ".section")) {
            w = next_word(&at);
            section = is(w, ".debug_info") ? &info : is(w, ".debug_abbrev") ? &abbrev : NULL;
        } else if (section && type_size(w)) {
            parse_data(section, at, type_size(w));
        }
    }
    ptx.sections.info = (kb_bytes){(const unsigned char *)info.data, info.size};
    ptx.sections.abbrev = (kb_bytes){(const unsigned char *)abbrev.data, abbrev.size};
    return ptx;
}

int kb_ptx_cuda_version(const char *text)
{
    static const char before[] = "compilation tools, release ";
    const char *at = strstr(text, before);
    char *end;
    long major = at ? strtol(at + strlen(before), &end, 10) : 0;
    if (major <= 0 || major > 999 || *end != '.') return 0;
    return (int)(1000 * major + 10 * (strtol(end + 1, NULL, 10) % 100));
}

/* "Marks" are flags for what a function does. A grid-wide barrier is an atomic operation on a
 * workspace whose address is in %envreg1 and %envreg2, so WAITS_FOR_GRID combines those two. */
enum { READS_WORKSPACE = 1, HAS_ATOMIC = 2, WAITS_FOR_GRID = 3, FETCHES = 4, SAMPLES = 8 };

typedef struct function {
    const char *name;
    bool is_kernel;
    unsigned marks;
    KB_LIST(struct function *) callers;
} function;

/* Returns the flags that f's callers inherit. A kernel that launches the kernel f shares f's
 * textures, but not f's grid. */
static unsigned passed_on(const function *f) { return f->is_kernel ? FETCHES | SAMPLES : ~0U; }

static void mark(function *f, unsigned marks)
{
    if (!(marks & ~f->marks)) return;
    f->marks |= marks;
    KB_EACH (caller, f->callers) mark(*caller, marks & passed_on(f));
}

static unsigned marks_of(word w)
{
    if (is(w, "tex.level.1d.* tex.grad.1d.*")) return SAMPLES;
    if (is(w, "tex.1d.*")) return memcmp(w.text + w.size - 3, "s32", 3) ? SAMPLES : FETCHES;
    return is(w, "%envreg1 %envreg2") ? READS_WORKSPACE : is(w, "atom.*") ? HAS_ATOMIC : 0;
}

static uint32_t flags_of(unsigned marks)
{
    return ((marks & WAITS_FOR_GRID) == WAITS_FOR_GRID ? KB_SIGNATURE_COOPERATIVE : 0U) |
           (marks & FETCHES ? KB_SIGNATURE_FETCHES : 0U) |
           (marks & SAMPLES ? KB_SIGNATURE_SAMPLES : 0U);
}

kb_ptx_traits_list kb_ptx_kernel_traits(kb_arena *arena, const char *text)
{
    kb_ptx_traits_list found = {0};
    KB_LIST(function *) all = {0};
    kb_map by_name = {0};
    function *current = NULL;
    if (!strstr(text, "%envreg") && !strstr(text, ".1d.")) return found;
    for (const char *line = text; *line; line = next_line(line)) {
        const char *at = line;
        word w = next_word(&at);
        if (is(w, ".visible .weak .extern")) w = next_word(&at);
        if (is(w, ".section")) current = NULL;
        if (is(w, ".entry .func")) { /* A function is declared before any call of it. */
            word name = function_name(at);
            char *key = kb_copy(arena, name.text, name.size);
            if ((current = kb_map_get(&by_name, key))) continue;
            *kb_map_at(arena, &by_name, key) = current =
                KB_MAKE(arena, function, key, is(w, ".entry"));
            KB_APPEND(arena, all, current);
            continue;
        }
        if (!current || is(w, ".* //*")) continue;
        for (; w.size; w = next_word(&at)) {
            function *callee = strchr("%@", *w.text) || memchr(w.text, '.', w.size)
                                   ? NULL
                                   : kb_map_get(&by_name, kb_copy(arena, w.text, w.size));
            if (callee) KB_APPEND(arena, callee->callers, current);
            mark(current, callee ? callee->marks & passed_on(callee) : marks_of(w));
        }
    }
    KB_EACH (f, all)
        if ((*f)->is_kernel && flags_of((*f)->marks))
            KB_APPEND(arena, found, {(*f)->name, flags_of((*f)->marks)});
    return found;
}
