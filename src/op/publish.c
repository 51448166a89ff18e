/* The names by which frameworks' graphs refer to ops. */
#include <stdio.h>

#include "op/op.h"

/* Exported programs store the name, so what goes into it never changes. No path does. */
const char *kb_op_make_name(kb_op *op)
{
    kb_hash hash = op->function->module->program.identity;
    kb_hash_add(&hash, op->saved.data, op->saved.size);
    const char *name = kb_unqualified(op->function->name);
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return kb_format(&op->arena, "%.*s%s_%016llx", size < 128 ? (int)size : 128, name,
                     size ? "" : "op", (unsigned long long)hash.low);
}

const char *kb_op_name(const kb_op *op) { return op->name; }

static struct {
    kb_lock lock;
    kb_arena arena;
    kb_map ops;
} published;

typedef struct publication {
    kb_op *op;
    const char *name;
} publication;

/* Two loads of one source differ in their variables, their device, or what lies outside the text.
 * Two ops of one definition differ once either is tuned. */
static bool behaves_alike(const kb_op *a, const kb_op *b)
{
    const kb_module *left = a->function->module, *right = b->function->module;
    if (a != b && (atomic_load(&a->choices) || atomic_load(&b->choices))) return false;
    if (left == right) return true;
    kb_bytes ours[] = {left->home->binary.cubin, left->home->binary.library},
             theirs[] = {right->home->binary.cubin, right->home->binary.library};
    bool same = !kb_module_has_state(left) && kb_device_equal(left->device, right->device) &&
                kb_hash_equal(left->program.hash, right->program.hash);
    for (size_t i = 0; same && i < KB_COUNT(ours); i++)
        same = ours[i].size == theirs[i].size &&
               (!ours[i].size || !memcmp(ours[i].data, theirs[i].data, ours[i].size));
    return same;
}

static kb_error *publish(void *context)
{
    publication *p = context;
    char name[256];
    for (unsigned number = 1;; number++) {
        snprintf(name, sizeof name, number == 1 ? "%s" : "%s_%u", p->op->name, number);
        const publication *known = kb_map_get(&published.ops, name);
        if (!known) break;
        p->name = known->name;
        if (behaves_alike(known->op, p->op)) return NULL;
    }
    p->name = kb_copy_string(&published.arena, name);
    publication *kept = kb_copy(&published.arena, p, sizeof *p);
    *kb_map_at(&published.arena, &published.ops, p->name) = kept;
    kb_op_retain(p->op);
    return NULL;
}

kb_error *kb_op_publish(kb_op *op, const char **out_name)
{
    publication p = {op};
    kb_error *err = kb_run_locked(&published.lock, &published.arena, publish, &p);
    *out_name = err ? NULL : p.name;
    return err;
}

static kb_error *look_up(void *context)
{
    publication *p = context;
    const publication *known = kb_map_get(&published.ops, p->name);
    p->op = known ? known->op : NULL;
    return NULL;
}

kb_error *kb_op_published(const char *name, size_t size, kb_op **out_op)
{
    char key[256] = "";
    if (size < sizeof key) memcpy(key, name, size);
    publication p = {NULL, key};
    kb_error *err = kb_run_locked(&published.lock, &published.arena, look_up, &p);
    *out_op = p.op;
    if (err || p.op) return err;
    return kb_errorf(KB_ERR_NAME,
                     "this process has no op %s; make it from the same source and contract, and "
                     "call it once",
                     key);
}
