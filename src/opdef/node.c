/* Turns a call's arguments into a node: infers and validates the attributes, and chooses a kernel.
 * A node is kept for later calls, since its OpKernel may have state. */
#include <stdio.h>

#include "base/hash.h"
#include "opdef/opdef.h"

enum { MOST_SLOTS = 1 << 20 };

typedef struct kb_op_node {
    kb_guest_node guest;
    kb_arena arena; /* Holds the node itself. */
    kb_hash key;
    struct kb_op_node *next;
} node;

typedef struct resolving {
    kb_op_def *op;
    const kb_box *args;
    bool prefers_gpu;
    kb_arena arena;
    kb_guest_attr *attrs;
    const char **deciders; /* For each inferred attribute, the input that gave its value. */
    node *node;
} resolving;

static size_t index_of(const resolving *r, const kb_attr_def *attr)
{
    return (size_t)(attr - r->op->attrs.items);
}

static kb_box *value_of(const resolving *r, const kb_attr_def *attr)
{
    return &r->attrs[index_of(r, attr)].value;
}

/* Copies a value, with every list as a KB_BOX_LIST. */
static kb_box copied(kb_arena *arena, kb_box box)
{
    if (box.kind == KB_BOX_TEXT) box.as.text = kb_copy(arena, box.as.text, box.count);
    if (box.kind != KB_BOX_LIST && box.kind != KB_BOX_INTS) return box;
    kb_box *items = kb_alloc(arena, box.count, sizeof *items);
    for (size_t i = 0; i < box.count; i++)
        items[i] = box.kind == KB_BOX_LIST ? copied(arena, box.as.items[i])
                                           : (kb_box){KB_BOX_INT, 0, {.i = box.as.ints[i]}};
    return (kb_box){KB_BOX_LIST, box.count, {.items = items}};
}

static void add_to_hash(kb_hash *hash, const kb_box *box)
{
    bool is_sized = box->kind == KB_BOX_TEXT || box->kind == KB_BOX_LIST;
    int64_t head[] = {box->kind, is_sized ? (int64_t)box->count : box->kind ? box->as.i : 0};
    kb_hash_add(hash, head, sizeof head);
    if (box->kind == KB_BOX_TEXT) kb_hash_add(hash, box->as.text, box->count);
    for (size_t i = 0; box->kind == KB_BOX_LIST && i < box->count; i++)
        add_to_hash(hash, &box->as.items[i]);
}

static const char *shown(kb_arena *arena, const kb_box *box) /* For a count, or types. */
{
    if (box->kind == KB_BOX_TEXT) return box->as.text;
    if (box->kind == KB_BOX_INT) return kb_format(arena, "%lld", (long long)box->as.i);
    kb_strings items = {0};
    for (size_t i = 0; i < box->count; i++) KB_APPEND(arena, items, box->as.items[i].as.text);
    return kb_format(arena, "[%s]", kb_joined(arena, &items, ", "));
}

static kb_error *infer(resolving *r, const kb_attr_def *attr, const char *input, kb_box value)
{
    const char **decider = &r->deciders[index_of(r, attr)];
    if (!*decider) {
        *decider = input;
        *value_of(r, attr) = value;
        return NULL;
    }
    const char *known = shown(&r->arena, value_of(r, attr)), *now = shown(&r->arena, &value);
    if (kb_equal(known, now)) return NULL;
    return kb_errorf(KB_ERR_TYPE, "input '%s' makes %s %s, but '%s' made it %s", input, attr->name,
                     now, *decider, known);
}

static kb_error *take_input(resolving *r, const kb_arg_def *input, const kb_box *given)
{
    size_t count = kb_arg_is_list(input) ? given->count : 1;
    const kb_box *items = kb_arg_is_list(input) ? given->as.items : given;
    kb_box *dtypes = kb_alloc(&r->arena, count, sizeof *dtypes);
    for (size_t i = 0; i < count; i++) {
        if (items[i].kind != KB_BOX_TENSOR && items[i].kind != KB_BOX_TUPLE)
            return kb_errorf(KB_ERR_TYPE, "input '%s' needs a tensor", input->name);
        int dtype = items[i].kind == KB_BOX_TENSOR ? kb_tf_dtype_of_tensor(items[i].as.tensor)
                                                   : kb_tf_dtype_named(items[i].as.items->as.text);
        dtypes[i] = kb_text_box(kb_tf_dtype_name(dtype));
        if (!input->type && dtype != input->dtype)
            return kb_errorf(KB_ERR_TYPE, "input '%s' needs %s, got %s", input->name,
                             kb_tf_dtype_name(input->dtype), dtypes[i].as.text);
        if (input->type && !input->type->is_list)
            KB_TRY(infer(r, input->type, input->name, dtypes[i]));
    }
    if (input->count)
        return infer(r, input->count, input->name, (kb_box){KB_BOX_INT, 0, {.i = (int64_t)count}});
    if (!kb_arg_is_list(input)) return NULL;
    return infer(r, input->type, input->name, (kb_box){KB_BOX_LIST, count, {.items = dtypes}});
}

/* Also gives a type the name that Python uses. */
static kb_error *validate_item(kb_arena *arena, const kb_attr_def *attr, kb_box *item)
{
    kb_strings allowed = attr->strings;
    if (attr->kind == 't') {
        int dtype = kb_tf_dtype_named(item->as.text);
        if (dtype) *item = kb_text_box(kb_tf_dtype_name(dtype));
        allowed = kb_tf_dtype_names(arena, attr->dtypes ? attr->dtypes : ~(kb_dtype_set)0);
    } else if (attr->kind == 'h' && item->kind == KB_BOX_LIST) {
        for (size_t i = 0; i < item->count; i++)
            if (item->as.items[i].as.i < -1)
                return kb_errorf(KB_ERR_VALUE, "attribute '%s' has a negative length", attr->name);
    }
    if (attr->kind != 't' && !allowed.count) return NULL;
    KB_EACH (choice, allowed)
        if (strlen(*choice) == item->count && kb_equal(*choice, item->as.text)) return NULL;
    return kb_errorf(KB_ERR_VALUE, "attribute '%s' must be one of {%s}, got %s", attr->name,
                     kb_joined(arena, &allowed, ", "), item->as.text);
}

static kb_error *validate(kb_arena *arena, const kb_attr_def *attr, kb_box *value)
{
    int64_t amount = attr->is_list ? (int64_t)value->count : value->as.i;
    if (attr->has_minimum && amount < attr->minimum)
        return kb_errorf(KB_ERR_VALUE, "%sattribute '%s' must be at least %lld, got %lld",
                         attr->is_list ? "the length of " : "", attr->name,
                         (long long)attr->minimum, (long long)amount);
    if (!attr->is_list) return validate_item(arena, attr, value);
    for (size_t i = 0; i < value->count; i++)
        KB_TRY(validate_item(arena, attr, (kb_box *)&value->as.items[i]));
    return NULL;
}

static kb_error *take_attrs(resolving *r)
{
    const kb_op_def *op = r->op;
    const kb_box *arg = r->args;
    KB_EACH (input, op->inputs) KB_TRY(take_input(r, input, arg++));
    KB_EACH (attr, op->given) *value_of(r, *attr) = copied(&r->arena, *arg++);
    KB_EACH (attr, op->attrs) {
        kb_guest_attr *own = &r->attrs[index_of(r, attr)];
        *own = (kb_guest_attr){attr->name, attr->kind, attr->is_list, own->value};
        if (attr->is_inferred && !r->deciders[index_of(r, attr)]) {
            if (!attr->fallback)
                return kb_errorf(KB_ERR_VALUE, "an empty list cannot decide the attribute '%s'",
                                 attr->name);
            own->value = *attr->fallback;
        }
        KB_TRY(validate(&r->arena, attr, &own->value));
        add_to_hash(&r->node->key, &own->value);
    }
    r->node->guest.name = copied(&r->arena, *arg).as.text;
    add_to_hash(&r->node->key, arg);
    return NULL;
}

static bool suits(const resolving *r, const kb_kernel_def *kernel)
{
    KB_EACH (line, kernel->lines) {
        if (line->kind != KB_LINE_CONSTRAINT) continue;
        const kb_attr_def *attr = kb_attr_find(r->op, line->text);
        if (!attr || attr->kind != 't') return false;
        const kb_box *value = value_of(r, attr), *items = attr->is_list ? value->as.items : value;
        for (size_t i = 0; i < (attr->is_list ? value->count : 1); i++)
            if (!((kb_dtype_set)line->number >> kb_tf_dtype_named(items[i].as.text) & 1))
                return false;
    }
    return true;
}

static kb_error *no_kernel(resolving *r)
{
    kb_arena *arena = &r->arena;
    if (!r->op->kernels.count)
        return kb_errorf(KB_ERR_NAME,
                         "no kernel is registered; load the file that has its "
                         "REGISTER_KERNEL_BUILDER too, with the defines that it needs");
    kb_text text = kb_text_new(arena);
    KB_EACH (attr, r->op->attrs)
        if (attr->kind == 't')
            kb_text_printf(&text, " %s=%s", attr->name, shown(arena, value_of(r, attr)));
    kb_text_put(&text, "; there are kernels for");
    KB_EACH (kernel, r->op->kernels) {
        kb_text_printf(&text, "%s %s", kernel == r->op->kernels.items ? "" : ",", kernel->device);
        KB_EACH (line, kernel->lines) {
            if (line->kind != KB_LINE_CONSTRAINT) continue;
            kb_strings names = kb_tf_dtype_names(arena, (kb_dtype_set)line->number);
            kb_text_printf(&text, " %s=%s", line->text, kb_joined(arena, &names, "|"));
        }
    }
    return kb_errorf(KB_ERR_NAME, "no kernel is registered for%s", text.data);
}

/* A kernel for the other device is used if need be: the guest moves the tensors. */
static const kb_kernel_def *choose_kernel(const resolving *r)
{
    const char *const order[2][3] = {{"CPU", "GPU", "DEFAULT"}, {"GPU", "DEFAULT", "CPU"}};
    const kb_kernel_def *best = NULL;
    for (int i = 0; i < 3 && !best; i++)
        KB_EACH (kernel, r->op->kernels)
            if (kb_equal(kernel->device, order[r->prefers_gpu][i]) && suits(r, kernel) &&
                (!best || kernel->priority > best->priority))
                best = kernel;
    return best;
}

static kb_error *lay_out(resolving *r, const kb_arg_defs *args, const kb_kernel_def *kernel,
                         kb_guest_side *out)
{
    KB_LIST(kb_guest_range) ranges = {0};
    KB_LIST(kb_guest_slot) slots = {0};
    KB_EACH (arg, *args) {
        const kb_box *type = arg->type ? value_of(r, arg->type) : NULL;
        bool has_types = type && arg->type->is_list, is_on_host = !r->node->guest.is_for_gpu;
        int64_t count = arg->count  ? value_of(r, arg->count)->as.i
                        : has_types ? (int64_t)type->count
                                    : 1;
        if (count < 0 || count > MOST_SLOTS - (int64_t)slots.count)
            return kb_errorf(KB_ERR_VALUE, "'%s' cannot have %lld tensors", arg->name,
                             (long long)count);
        KB_EACH (line, kernel->lines)
            is_on_host |= line->kind == KB_LINE_HOST_MEMORY && kb_equal(line->text, arg->name);
        KB_APPEND(&r->arena, ranges,
                  (kb_guest_range){arg->name, (int)slots.count, (int)count, kb_arg_is_list(arg)});
        for (int64_t i = 0; i < count; i++) {
            const kb_box *name = has_types ? &type->as.items[i] : type;
            KB_APPEND(
                &r->arena, slots,
                (kb_guest_slot){name ? kb_tf_dtype_named(name->as.text) : arg->dtype, is_on_host});
        }
    }
    *out = (kb_guest_side){ranges.items, slots.items, (int)ranges.count, (int)slots.count};
    return NULL;
}

static kb_error *make_node(void *context)
{
    resolving *r = context;
    const kb_op_def *op = r->op;
    if (op->guest.problem) return kb_errorf(KB_ERR_UNSUPPORTED, "%s", op->guest.problem);
    r->node = KB_NEW(&r->arena, node);
    r->attrs = kb_alloc(&r->arena, op->attrs.count, sizeof *r->attrs);
    r->deciders = kb_alloc(&r->arena, op->attrs.count, sizeof *r->deciders);
    KB_TRY(take_attrs(r));
    const kb_kernel_def *kernel = choose_kernel(r);
    if (!kernel) return no_kernel(r);
    kb_guest_node *guest = &r->node->guest;
    guest->attrs = r->attrs;
    guest->attr_count = op->attrs.count;
    guest->kernel = (int)(kernel - op->kernels.items);
    guest->is_for_gpu = !kb_equal(kernel->device, "CPU");
    kb_hash_add(&r->node->key, &guest->kernel, sizeof guest->kernel);
    KB_TRY(lay_out(r, &op->inputs, kernel, &guest->inputs));
    return lay_out(r, &op->outputs, kernel, &guest->outputs);
}

kb_guest_node *kb_node_resolve(kb_guest_op *guest, const kb_box *args, int prefers_gpu,
                               char *message)
{
    kb_op_def *op = (kb_op_def *)guest;
    resolving r = {op, args, prefers_gpu};
    kb_error *err = kb_arena_run(&r.arena, make_node, &r);
    node *found = NULL;
    if (err) { /* The message starts with TensorFlow's name for the code, as a Status's does. */
        kb_code code = kb_error_code(err);
        snprintf(message, KB_GUEST_MESSAGE_SIZE, "%s: %s",
                 code == KB_ERR_NAME          ? "NOT_FOUND"
                 : code == KB_ERR_UNSUPPORTED ? "UNIMPLEMENTED"
                 : code == KB_ERR_MEMORY      ? "RESOURCE_EXHAUSTED"
                                              : "INVALID_ARGUMENT",
                 kb_error_message(err));
        kb_error_free(err);
    } else {
        node **bucket = &op->nodes[r.node->key.low % KB_NODE_BUCKETS];
        kb_os_lock(&op->mutex);
        for (found = *bucket; found && !kb_hash_equal(found->key, r.node->key);)
            found = found->next;
        if (!found) {
            r.node->next = *bucket;
            r.node->arena = r.arena;
            r.arena = (kb_arena){0};
            found = *bucket = r.node;
        }
        kb_os_unlock(&op->mutex);
    }
    kb_arena_free(&r.arena);
    return found ? &found->guest : NULL;
}

void kb_node_forget(kb_guest_op *guest, const char *name, void (*destroy)(void *instance))
{
    kb_op_def *op = (kb_op_def *)guest;
    node *forgotten = NULL;
    kb_os_lock(&op->mutex);
    for (size_t i = 0; i < KB_NODE_BUCKETS; i++) {
        for (node **link = &op->nodes[i], *own; (own = *link);) {
            if (name && !kb_equal(own->guest.name, name)) {
                link = &own->next;
                continue;
            }
            *link = own->next;
            own->next = forgotten;
            forgotten = own;
        }
    }
    kb_os_unlock(&op->mutex);
    while (forgotten) {
        void *instance = forgotten->guest.instance;
        kb_arena arena = forgotten->arena;
        forgotten = forgotten->next;
        if (instance) destroy(instance);
        kb_arena_free(&arena);
    }
}
