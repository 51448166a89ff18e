/* Traces the handle of each texture instruction back, through copies and calls, to a kernel's
 * parameters. Branches are ignored, so a parameter gets every read that any path could make. */
#include "reflect/ptx.h"
#include "reflect/ptx_words.h"

/* A place that may hold a texture handle: a register, or eight bytes of a parameter or the stack.
 * Each function also has one node for all the handles that it computes or loads from elsewhere. */
typedef struct node {
    uint32_t ways;                  /* The kb_read_way bits with which its value may be read. */
    KB_LIST(struct node *) sources; /* Where its value comes from; for a function, its callers. */
    const char *points_to;          /* The parameter whose address a register holds; or NULL. */
    kb_texture_read place;          /* `place.kernel` is set only for a kernel or its parameter. */
} node;

typedef struct argument {
    size_t index, offset;
    node *value;
} argument;

typedef struct tracer {
    kb_arena *arena;
    kb_map globals, locals; /* Nodes by name. `locals` is for the current function only. */
    KB_LIST(node *) kernel_nodes;
    KB_LIST(node *) marked;      /* Nodes whose `ways` are still to be passed to their sources. */
    KB_LIST(argument) arguments; /* The arguments of the next call. */
    node *function;
    bool awaits_callee;
} tracer;

static node *node_in(tracer *t, kb_map *map, const char *name)
{
    void **found = kb_map_at(t->arena, map, name);
    if (!*found) *found = KB_NEW(t->arena, node);
    return *found;
}

static const char *text_of(tracer *t, word w) { return kb_copy(t->arena, w.text, w.size); }

static node *local_node(tracer *t, word name) { return node_in(t, &t->locals, text_of(t, name)); }

static void add_source(tracer *t, node *to, node *from) { KB_APPEND(t->arena, to->sources, from); }

static void mark(tracer *t, node *n, uint32_t ways)
{
    if (ways & ~n->ways) KB_APPEND(t->arena, t->marked, n);
    n->ways |= ways;
}

static void place_in_kernel(tracer *t, node *n, kb_texture_read place)
{
    if (n->place.kernel || !place.kernel) return;
    n->place = place;
    KB_APPEND(t->arena, t->kernel_nodes, n);
}

/* PTX names a parameter FUNCTION_param_INDEX. */
static bool is_parameter(const char *name) { return *name != '%' && strstr(name, "_param_"); }

static node *parameter_node(tracer *t, const char *name, size_t offset)
{
    return node_in(t, &t->globals, kb_format(t->arena, "%s+%zu", name, offset));
}

/* Returns the node at a constant offset in a parameter or the stack; NULL for other addresses. */
static node *cell(tracer *t, word base, size_t offset)
{
    if (is(base, "%SP")) return node_in(t, &t->locals, kb_format(t->arena, "%%SP+%zu", offset));
    const char *name = local_node(t, base)->points_to;
    if (!name) name = text_of(t, base);
    if (!is_parameter(name)) return NULL;
    node *found = parameter_node(t, name, offset);
    size_t index = strtoull(strrchr(name, '_') + 1, NULL, 10);
    place_in_kernel(t, found, (kb_texture_read){t->function->place.kernel, index, offset});
    return found;
}

/* Traces a load or a store: `ld.param.v2.u64 {%rd1, %rd2}, [base+16]`, `st.u64 [base+16], %rd1`. */
static void read_transfer(tracer *t, word opcode, const char *at)
{
    const char *address = at + strcspn(at, "[\n");
    word base = next_word(&address);
    const char *plus = memchr(base.text, '+', base.size);
    size_t offset = plus ? strtoull(plus + 1, NULL, 10) : 0;
    if (plus) base.size = (size_t)(plus - base.text);
    bool loads = is(opcode, "ld.*");
    if (!loads) at = address;
    for (word w; (w = next_word(&at)).size && w.text != base.text; offset += 8) {
        node *value = local_node(t, w), *memory = cell(t, base, offset);
        if (loads)
            add_source(t, value, memory ? memory : t->function);
        else if (memory)
            add_source(t, memory, value);
        else if (is(base, "param*"))
            KB_APPEND(t->arena, t->arguments,
                      {strtoull(base.text + strlen("param"), NULL, 10), offset, value});
    }
}

static void read_callee(tracer *t, word w)
{
    const char *name = text_of(t, w);
    add_source(t, node_in(t, &t->globals, name), t->function);
    KB_EACH (each, t->arguments) {
        const char *parameter = kb_format(t->arena, "%s_param_%zu", name, each->index);
        add_source(t, parameter_node(t, parameter, each->offset), each->value);
    }
    t->arguments.count = 0;
}

/* Returns an opcode's kb_read_way. In tex.2d.v4.f32.s32, texels are f32 and coordinates are s32. */
static uint32_t way_of(const char *opcode)
{
    static const char *const geometries[] = {
        [KB_READ_1D] = ".1d.",          [KB_READ_2D] = ".2d.",
        [KB_READ_3D] = ".3d.",          [KB_READ_1D_LAYERED] = ".a1d.",
        [KB_READ_2D_LAYERED] = ".a2d.", [KB_READ_CUBEMAP] = "cube."};
    bool gives_floats = strstr(opcode, ".f32.") || strstr(opcode, ".f16");
    if (*opcode == 's') return kb_read_way(KB_READ_SURFACE, false);
    if (strstr(opcode, ".1d.") && kb_ends_with(opcode, ".s32"))
        return kb_read_way(KB_READ_FETCH, gives_floats);
    for (int form = KB_READ_1D; form <= KB_READ_CUBEMAP; form++)
        if (strstr(opcode, geometries[form])) return kb_read_way(form, gives_floats);
    return 0;
}

static void read_instruction(tracer *t, word opcode, const char *at)
{
    if (is(opcode, "tex.* tld4.* suld.* sust.* sured.*")) {
        at += strcspn(at, "[\n");
        mark(t, local_node(t, next_word(&at)), way_of(text_of(t, opcode)));
        return;
    }
    if (opcode.size < 2 || memcmp(opcode.text + opcode.size - 2, "64", 2) != 0) return;
    if (is(opcode, "ld.* st.*")) {
        read_transfer(t, opcode, at);
        return;
    }
    node *result = local_node(t, next_word(&at));
    bool is_move = is(opcode, "mov.*") && at[strcspn(at, "{\n")] != '{';
    if (is_move) {
        word from = next_word(&at);
        const char *name = text_of(t, from);
        add_source(t, result, local_node(t, from));
        result->points_to = is_parameter(name) ? name : local_node(t, from)->points_to;
    } else if (is(opcode, "selp.*")) {
        for (int i = 0; i < 2; i++) add_source(t, result, local_node(t, next_word(&at)));
    } else {
        add_source(t, result, t->function);
    }
}

static void read_line(tracer *t, const char *at)
{
    word w = next_word(&at);
    if (is(w, ".visible .weak .extern @*")) w = next_word(&at);
    if (is(w, ".entry .func")) {
        const char *name = text_of(t, function_name(at));
        t->function = node_in(t, &t->globals, name);
        t->locals = (kb_map){0};
        if (is(w, ".entry"))
            place_in_kernel(t, t->function, (kb_texture_read){name, KB_READ_UNTRACED});
    } else if (!t->function || is(w, ".* //*")) {
        return;
    } else if (t->awaits_callee || is(w, "call call.*")) { /* call (retval0), name, (param0); */
        if (!t->awaits_callee) w = function_name(at);
        t->awaits_callee = !w.size;
        if (w.size) read_callee(t, w);
    } else {
        read_instruction(t, w, at);
    }
}

kb_texture_reads kb_ptx_texture_reads(kb_arena *arena, const char *text)
{
    kb_texture_reads found = {0};
    tracer t = {arena};
    if (!strstr(text, "tex.") && !strstr(text, "tld4.") && !strstr(text, "suld.") &&
        !strstr(text, "sust.") && !strstr(text, "sured."))
        return found;
    for (const char *line = text; *line; line = next_line(line)) read_line(&t, line);
    while (t.marked.count) {
        const node *n = t.marked.items[--t.marked.count];
        KB_EACH (source, n->sources) mark(&t, *source, n->ways);
    }
    KB_EACH (n, t.kernel_nodes) {
        (*n)->place.ways = (*n)->ways;
        if ((*n)->ways) KB_APPEND(arena, found, (*n)->place);
    }
    return found;
}
