/* Publishing gives an op a name by which a framework's graphs can find it. */
#include <stdio.h>

#include "op/op.h"

/* Hashes an op for its name. Saved programs store the name, so the hash must never change, and must
 * not depend on a file's path. */
static unsigned long long name_hash(const kb_op *op, kb_hash identity)
{
    kb_hash_add(&identity, op->saved.data, op->saved.size);
    return identity.low;
}

const char *kb_op_make_name(kb_op *op)
{
    const char *name = kb_unqualified(op->function->name);
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return kb_format(&op->arena, "%.*s%s_%016llx", size < 128 ? (int)size : 128, name,
                     size ? "" : "op", name_hash(op, op->function->module->program.identity));
}

const char *kb_op_name(const kb_op *op) { return op->name; }

int kb_op_had_name(const kb_op *op, const char *name)
{
    kb_hash former = op->function->module->program.former_identity;
    char ending[24];
    snprintf(ending, sizeof ending, "_%016llx", name_hash(op, former));
    return (former.low || former.high) && kb_ends_with(name, ending);
}

/* One published name. It outlives its op, so that the name is never reused for a different op. */
typedef struct publication {
    const char *name;
    kb_op *op; /* Owned; NULL while `holders` is 0. */
    size_t holders;
    bool has_state;
    kb_hash build; /* A hash of the module's code and device. */
    struct publication *next;
} publication;

static struct {
    kb_lock lock;
    kb_arena arena;
    kb_map by_name;
    publication *all;
    kb_hash process; /* Distinguishes this process's stored names from those of others. */
} published;

enum { NAME_SIZE = 256 };

/* This takes the module's lock, so call it before taking `published.lock`. */
static publication describe(kb_op *op)
{
    const kb_module *module = op->function->module;
    const kb_binary *binary = &module->first_build->binary;
    kb_hash build = module->program.hash;
    kb_hash_add_string(&build, kb_device_named(module->device).text);
    kb_hash_add(&build, binary->cubin.data, binary->cubin.size);
    KB_EACH (unit, binary->ptx) kb_hash_add_string(&build, *unit);
    kb_hash_add(&build, &binary->is_checked, sizeof binary->is_checked);
    kb_hash_add(&build, binary->library.data, binary->library.size);
    return (publication){
        .op = op, .has_state = kb_module_has_state(module) || kb_op_is_stateful(op), build};
}

/* Returns whether two ops with the same definition can share a name. A tuned op shares with no
 * other. Ops from one load must agree on `has_state`. Ops from different loads must both have no
 * state, and have the same code and device. */
static bool behaves_alike(const publication *known, const publication *p)
{
    const kb_op *a = known->op, *b = p->op;
    if (a != b && ((a && atomic_load(&a->choices)) || atomic_load(&b->choices))) return false;
    if (a && a->function->module == b->function->module) return known->has_state == p->has_state;
    return !known->has_state && !p->has_state && kb_hash_equal(known->build, p->build);
}

/* Counts one more use of `name`, and sets `p->name`. An unused name is given to `p->op`. */
static void hold(const char *name, publication *p)
{
    publication *known = kb_map_get(&published.by_name, name);
    if (!known) {
        known = KB_MAKE(&published.arena, publication, kb_copy_string(&published.arena, name),
                        .has_state = p->has_state, p->build, published.all);
        *kb_map_at(&published.arena, &published.by_name, known->name) = published.all = known;
    }
    if (!known->holders++) kb_op_retain(known->op = p->op);
    p->name = known->name;
}

static kb_error *copy_name(void *context)
{
    const publication *p = context;
    p->op->name = kb_copy_string(&p->op->arena, p->name);
    return NULL;
}

kb_error *kb_op_rename(kb_op *op, const char *name)
{
    if (!*name || strlen(name) > 128 || strpbrk(name, "@!"))
        return kb_errorf(KB_ERR_VALUE, "an op's name needs 1 to 128 characters, and no @ or !");
    return kb_run_locked(&op->lock, &op->arena, copy_name, &(publication){name, op});
}

static kb_error *publish(void *context)
{
    publication *p = context;
    char name[NAME_SIZE];
    for (unsigned number = 1;; number++) {
        snprintf(name, sizeof name, number == 1 ? "%s" : "%s_%u", p->op->name, number);
        const publication *known = kb_map_get(&published.by_name, name);
        if (!known || behaves_alike(known, p)) break;
    }
    hold(name, p);
    return NULL;
}

/* Returns whether another load of the source has published the same op, and either has state. */
static bool is_ambiguous(const publication *p)
{
    for (const publication *other = published.all; other; other = other->next)
        if (other->op && (other->has_state || p->has_state) &&
            kb_equal(other->op->name, p->op->name) &&
            other->op->function->module != p->op->function->module)
            return true;
    return false;
}

/* Publishes a name for a saved program: the op's name, '@', and a hash of this op and process. If
 * is_ambiguous, it ends in '!', which makes another process refuse to guess the op. */
static kb_error *publish_stored(void *context)
{
    publication *p = context;
    if (!published.process.low) {
        int64_t seed[] = {kb_os_now_ns(), (int64_t)(intptr_t)&published, (int64_t)(intptr_t)p};
        published.process = kb_hash_bytes(seed, sizeof seed);
    }
    kb_hash mark = published.process;
    kb_hash_add(&mark, &(uintptr_t){(uintptr_t)p->op}, sizeof(uintptr_t));
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s@%016llx%s", p->op->name, (unsigned long long)mark.low,
             is_ambiguous(p) ? "!" : "");
    hold(name, p);
    return NULL;
}

static kb_error *publish_by(kb_error *(*body)(void *context), kb_op *op, const char **out_name)
{
    publication p = describe(op);
    kb_error *err = kb_run_locked(&published.lock, &published.arena, body, &p);
    *out_name = err ? NULL : p.name;
    return err;
}

kb_error *kb_op_publish(kb_op *op, const char **out_name)
{
    return publish_by(publish, op, out_name);
}

kb_error *kb_op_publish_stored(kb_op *op, const char **out_name)
{
    return publish_by(publish_stored, op, out_name);
}

static kb_error *withdraw(void *context)
{
    publication *p = context, *known = kb_map_get(&published.by_name, p->name);
    if (!known || !known->holders) return NULL;
    if (--known->holders) return NULL;
    p->op = known->op;
    known->op = NULL;
    return NULL;
}

void kb_op_withdraw(const char *name)
{
    publication p = {name};
    kb_error_free(kb_run_locked(&published.lock, &published.arena, withdraw, &p));
    kb_op_release(p.op);
}

/* Gives a name that another process stored to the matching op here. Fails if that is ambiguous. */
static kb_error *adopt_stored(const char *name)
{
    char own[NAME_SIZE];
    snprintf(own, sizeof own, "%.*s", (int)strcspn(name, "@"), name);
    const publication *found = published.all;
    while (found && !(found->op && kb_equal(found->op->name, own))) found = found->next;
    if (!found) return NULL;
    if (strchr(name, '!') || is_ambiguous(found))
        return kb_errorf(KB_ERR_NAME,
                         "a stored program names the op %s, but its source was loaded more than "
                         "once, here or where it was stored, and each load has its own variables; "
                         "tell the loads apart with defines=",
                         own);
    publication copy = *found;
    hold(name, &copy);
    return NULL;
}

static kb_error *look_up(void *context)
{
    publication *p = context;
    const publication *known = kb_map_get(&published.by_name, p->name);
    if (!known && strchr(p->name, '@')) {
        KB_TRY(adopt_stored(p->name));
        known = kb_map_get(&published.by_name, p->name);
    }
    for (const publication *other = published.all; !known && other; other = other->next)
        if (other->op && kb_op_had_name(other->op, p->name) && !is_ambiguous(other)) known = other;
    if (known && known->op) kb_op_retain(p->op = known->op);
    return NULL;
}

kb_error *kb_op_published(const char *name, size_t size, kb_op **out_op)
{
    char key[NAME_SIZE] = "";
    if (size < sizeof key) memcpy(key, name, size);
    publication p = {key};
    kb_error *err = kb_run_locked(&published.lock, &published.arena, look_up, &p);
    *out_op = p.op;
    if (err || p.op) return err;
    return kb_errorf(KB_ERR_NAME,
                     "this process has no op %.*s; make it from the same source and contract, call "
                     "it once, and keep it",
                     (int)strcspn(key, "@"), key);
}
