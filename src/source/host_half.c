#include "source/halves.h"
#include "source/launches.h"

typedef struct cutter {
    kb_arena *arena;
    kb_item_list items;
    kb_edits edits;
    bool is_clang;
    kb_host_half half;
} cutter;

static void replace(cutter *c, const kb_token *first, const kb_token *last, const char *text)
{
    if (last->kind) kb_edit_replace(c->arena, &c->edits, first->text, kb_token_end(last), text);
}

static bool is_kernel(const cutter *c, const kb_item *item)
{
    return item->kind == KB_ITEM_FUNCTION && kb_item_spaces(&c->items, item) == KB_DECL_GLOBAL;
}

static bool is_device_function(const cutter *c, const kb_item *item)
{
    return item->kind == KB_ITEM_FUNCTION && kb_item_spaces(&c->items, item) == KB_DECL_DEVICE;
}

/* Whether a system header's item emits no code or data of its own, and has no other effect. */
static bool is_idle(const kb_item *item)
{
    unsigned flags = item->flags;
    if (flags & KB_DECL_USED) return false;
    switch (item->kind) {
    case KB_ITEM_FUNCTION:
        if (kb_item_is_member(item)) /* These affect a class's layout, or how it is passed. */
            return !(flags & (KB_ITEM_VIRTUAL | KB_ITEM_STRUCTOR));
        if (!item->body) return !(flags & KB_DECL_STATIC) || (flags & KB_ITEM_INLINE);
        return flags & (KB_ITEM_INLINE | KB_DECL_CONSTEXPR | KB_DECL_TEMPLATE | KB_DECL_STATIC);
    case KB_ITEM_VARIABLE:
        return (!kb_item_is_member(item) || (flags & KB_DECL_STATIC)) &&
               (flags & (KB_DECL_EXTERN | KB_DECL_CONSTEXPR | KB_DECL_TEMPLATE | KB_ITEM_SPACES));
    case KB_ITEM_TYPE: /* It is not idle if it also declares a variable or a member. */
        return (flags & KB_DECL_TYPEDEF) ||
               ((item->name || (flags & KB_DECL_ENUM)) &&
                (!item->body || kb_token_is(item->last - 1, "}")) && !(flags & KB_ITEM_FRIEND));
    case KB_ITEM_ALIAS: return true;
    case KB_ITEM_INSTANTIATION: return flags & KB_DECL_EXTERN;
    default: return false;
    }
}

static void choose_role(cutter *c, kb_item *item)
{
    bool is_device = is_device_function(c, item);
    if (item->body && (is_kernel(c, item) ||
                       (is_device && !(item->flags & (KB_DECL_CONSTEXPR | KB_ITEM_DEDUCED)))))
        item->kept_end = item->body;
    if (is_device
            ? !(item->flags & (KB_ITEM_VIRTUAL | KB_ITEM_STRUCTOR)) || !kb_item_is_member(item)
            : (item->flags & KB_DECL_SHARED) ||
                  (item->first->file == KB_FILE_SYSTEM && is_idle(item)))
        item->role = KB_KEPT_IF_NAMED;
    if (item->role && item->kind == KB_ITEM_INSTANTIATION && !item->name_count && !item->owner)
        item->role = KB_DROPPED;
    /* CUDA declares the standard library's functions again, in a form that only nvcc accepts. */
    if ((item->flags & KB_ITEM_BUILT_IN) && !item->body && item->name &&
        !kb_token_in(item->name, "cuda* __cuda*"))
        item->role = KB_DROPPED;
}

/* Puts `attributes` on a function in place of its own requests to be inlined. */
static void set_attributes(cutter *c, const kb_item *item, const char *attributes)
{
    const kb_token *at = item->start;
    while (kb_token_is(at, "extern") || at->kind == KB_TOKEN_LITERAL ||
           (kb_token_is(at, "[") && kb_token_closer(at)->kind))
        at = (kb_token_is(at, "[") ? kb_token_closer(at) : at) + 1;
    kb_edit_insert(c->arena, &c->edits, at->text,
                   kb_format(c->arena, "__attribute__((%s)) ", attributes));
    for (; at < item->params; at++)
        if (kb_token_in(at, "always_inline __always_inline__")) replace(c, at, at, "noinline");
}

/* Returns a stub's arguments for launch_kernel, and names each parameter that has no name. */
static const char *stub_arguments(cutter *c, const kb_item *item)
{
    kb_decl_params params = kb_params_scan(c->arena, item->params, kb_token_closer(item->params));
    kb_strings arguments = {0};
    KB_EACH (param, params) {
        const char *name = param->name;
        if (!*name) {
            name = kb_format(c->arena, "__cuda_%zu", arguments.count); /* As nvcc names it. */
            kb_edit_insert(c->arena, &c->edits, param->end->text, kb_format(c->arena, " %s", name));
        }
        bool is_pack = kb_token_is(param->end - (*param->name ? 2 : 1), "...");
        KB_APPEND(c->arena, arguments,
                  kb_format(c->arena, "::__kb::KernelArgument<decltype(%s)>(%s).address()%s", name,
                            name, is_pack ? "..." : ""));
    }
    return kb_joined(c->arena, &arguments, ", ");
}

static void rewrite_function(cutter *c, const kb_item *item)
{
    if (is_kernel(c, item)) {
        /* A stub is known by its address, so it must not be inlined, cloned or merged. */
        set_attributes(c, item, c->is_clang ? "used, noinline, optnone" : "used, noipa");
        if (!item->body) return;
        replace(c, item->body, item->last,
                kb_format(c->arena, "{ ::__kb::launch_kernel(%s); }", stub_arguments(c, item)));
        c->half.has_instances |= (item->flags & KB_DECL_TEMPLATE) || kb_item_is_member(item);
    } else if (is_device_function(c, item) && !(item->flags & KB_DECL_CONSTEXPR)) {
        /* A device variable's host copy is constructed too, so its constructor may be called. */
        bool may_run = item->flags & KB_ITEM_STRUCTOR;
        if (!may_run &&
            (item->body || kb_items_spaces_named(&c->items, item->name) == KB_DECL_DEVICE))
            set_attributes(c, item,
                           "noinline, error(\"host code cannot call a __device__ function\")");
        if (item->kept_end)
            replace(c, item->kept_end, item->last, may_run ? "{}" : "{ __builtin_trap(); }");
    }
}

static void rewrite_launch(cutter *c, const kb_token *open)
{
    kb_launch_text launch;
    if (!kb_launch_read(open, &launch)) return; /* The compiler reports it. */
    kb_edit_insert(c->arena, &c->edits, launch.first->text,
                   kb_format(c->arena, "(::__cudaPushCallConfiguration(%s) ? (void)0 : ",
                             kb_tokens_text(c->arena, open + 3, launch.close)));
    replace(c, open, launch.close + 2, "");
    kb_edit_insert(c->arena, &c->edits, kb_token_end(launch.last), ")");
}

/* Whether `name` may be a local variable or a parameter: the function has it without a call. */
static bool may_be_local(const kb_item *item, const kb_token *name)
{
    for (const kb_token *at = item->first; at < name; at++)
        if (kb_token_same(at, name) && !strchr("(<", *at[1].text)) return true;
    return false;
}

/* Finds two mistakes that C++ would accept: calling a kernel, and launching any other function. */
static void validate_call(cutter *c, const kb_item *item, const kb_token *name)
{
    const kb_token *after = name + 1;
    if (!strchr(";{})", *name[-1].text)) return;
    if (kb_token_is(after, "<") && !kb_token_starts_launch(after) && kb_token_angle_closer(after))
        after = kb_token_angle_closer(after) + 1;
    unsigned spaces = kb_items_spaces_named(&c->items, name);
    if (kb_token_starts_launch(after) && spaces && !(spaces & KB_DECL_GLOBAL) &&
        !may_be_local(item, name))
        kb_obstruct(&c->half.obstacle, name, "a launch of a function that is not __global__");
    if (kb_token_is(after, "(") && spaces == KB_DECL_GLOBAL && !may_be_local(item, name))
        kb_obstruct(&c->half.obstacle, name, "a call of a kernel without <<<...>>>");
}

/* Rewrites what CUDA adds to C++ in the tokens [at, end). */
static void rewrite_code(cutter *c, const kb_item *item, const kb_token *at, const kb_token *end)
{
    for (; at < end; at++) {
        if (kb_token_starts_launch(at)) rewrite_launch(c, at);
        if (at->kind != KB_TOKEN_WORD) continue;
        if (kb_token_is(at, "__noinline__") && !strchr("(,:", *at[-1].text)) replace(c, at, at, "");
        if (kb_token_is(at, "__attribute__") && kb_token_is(at + 1, "(") &&
            kb_token_is(at + 2, "(") &&
            kb_token_in(at + 3, "host device launch_bounds cluster_dims maxnreg block_size") &&
            kb_token_closer(at + 2) ==
                (kb_token_is(at + 4, "(") ? kb_token_closer(at + 4) : at + 3) + 1)
            replace(c, at, kb_token_closer(at + 1), ""); /* gcc cannot skip these everywhere. */
        if (at->file == KB_FILE_SYSTEM || !item->body || at < item->body) continue;
        if (kb_token_is(at, "__attribute__") && kb_token_is(at + 3, "device") &&
            !(kb_item_spaces(&c->items, item) & KB_DECL_DEVICE))
            kb_obstruct(&c->half.obstacle, at, "a __device__ lambda in host code");
        validate_call(c, item, at);
    }
}

kb_host_half kb_host_half_of(kb_arena *arena, const char *text, const kb_tokens *tokens)
{
    cutter c = {arena, kb_items_of(arena, tokens), .is_clang = kb_is_clang_output(text)};
    KB_EACH (item, c.items.list) choose_role(&c, item);
    kb_items_mark(&c.items, "launch_kernel KernelArgument address __cudaPushCallConfiguration");
    KB_EACH (item, c.items.list) {
        if (!item->is_needed) {
            kb_item_remove(&c.items, item, &c.edits);
            continue;
        }
        if (item->kind == KB_ITEM_UNKNOWN && (item->flags & KB_DECL_GLOBAL))
            kb_obstruct(&c.half.obstacle, item->first, "this way of declaring a kernel");
        if (item->flags & KB_DECL_MANAGED)
            kb_obstruct(&c.half.obstacle, item->first, "a __managed__ variable");
        c.half.has_instances |= kb_item_is_device_variable(item) &&
                                (item->flags & KB_DECL_TEMPLATE) &&
                                !(item->flags & KB_DECL_CONSTEXPR);
        if (item->kind == KB_ITEM_FUNCTION) rewrite_function(&c, item);
        if (item->kind != KB_ITEM_TYPE)
            rewrite_code(&c, item, item->first, item->kept_end ? item->kept_end : item->last);
    }
    c.half.text = kb_edits_apply(arena, &c.edits, text);
    return c.half;
}
