/* Creates an op: applies the contract to each overload that it fits, and lists the op's items. */
#include <stdlib.h>

#include "call/pack.h"
#include "op/call.h"

/* Returns whether two overloads take the same scalars but differ in their input types. */
static bool can_coexist(const kb_op_overload *a, const kb_op_overload *b)
{
    if (a->scalars.count != b->scalars.count || a->is_kernel != b->is_kernel) return false;
    for (size_t i = 0; i < a->scalars.count; i++)
        if (!kb_equal(kb_op_scalar_param(a, &a->declared_types, i)->name,
                      kb_op_scalar_param(b, &b->declared_types, i)->name) ||
            !*kb_op_scalar_param(a, &a->declared_types, i)->default_text !=
                !*kb_op_scalar_param(b, &b->declared_types, i)->default_text)
            return false;
    for (size_t i = 0; i < a->contract.input_count; i++) {
        const kb_type *left = kb_op_instance_element(&a->declared_types, i),
                      *right = kb_op_instance_element(&b->declared_types, i);
        if (!left != !right || (left && !kb_type_same(left, right))) return true;
    }
    return false;
}

static kb_error *add_overload(kb_op *op, kb_overload *callee)
{
    kb_op_overload *overload;
    KB_TRY(kb_op_overload_create(op, callee, &overload));
    KB_TRY(kb_op_precheck(op, overload));
    KB_APPEND(&op->arena, op->overloads, overload);
    return NULL;
}

/* Scores how many dtypes the overload's inputs accept. `void *` scores highest, `float *` 0. */
static unsigned looseness(const kb_op_overload *overload)
{
    unsigned total = 0;
    for (size_t i = 0; i < overload->contract.input_count; i++) {
        const kb_type *element = kb_op_instance_element(&overload->declared_types, i);
        if (element && (element->kind != KB_KIND_SCALAR || (element->flags & KB_TYPE_CHAR)))
            total += element->kind == KB_KIND_VOID ? 3 : 1;
    }
    return total;
}

/* Sorts the strictest overloads first, since a call takes the first one that accepts it. */
static void sort_overloads(kb_op *op)
{
    KB_EACH (overload, op->overloads)
        for (kb_op_overload **at = overload;
             at > op->overloads.items && looseness(at[-1]) > looseness(*at); at--) {
            kb_op_overload *later = at[-1];
            at[-1] = *at;
            *at = later;
        }
}

static kb_error *add_overloads(kb_op *op)
{
    const kb_function *function = op->function;
    if (function->overloads.count == 1) return add_overload(op, function->overloads.items[0]);
    kb_text listing = kb_text_new(&op->arena);
    /* A tensor function often has its kernel's name. It counts only if nothing else fits. */
    enum { PLAIN, TEMPLATES, TENSORS };
    for (int group = PLAIN; group <= (op->overloads.count ? TEMPLATES : TENSORS); group++)
        KB_EACH (callee, function->overloads) {
            const kb_signature *own = (*callee)->signature;
            if ((own->binding ? TENSORS : own->template_params.count > 0) != group) continue;
            kb_error *err = add_overload(op, *callee);
            kb_list_signature(&listing, (*callee)->signature, err ? kb_error_message(err) : "fits");
            kb_error_free(err);
        }
    if (!op->overloads.count)
        return kb_errorf(KB_ERR_VALUE, "the contract fits no overload:%s", listing.data);
    KB_EACH (overload, op->overloads)
        for (kb_op_overload **other = op->overloads.items; other < overload; other++)
            if (!can_coexist(*overload, *other))
                return kb_errorf(KB_ERR_VALUE,
                                 "the contract fits overloads that the inputs' dtypes cannot tell "
                                 "apart; choose one with m[\"%s(its parameter types)\"]:%s",
                                 function->name, listing.data);
    sort_overloads(op);
    return NULL;
}

static kb_dtype fixed_dtype(const kb_op_overload *overload, size_t array)
{
    const kb_type *element = kb_op_instance_element(&overload->declared_types, array);
    kb_dtype stated = overload->contract.arrays.items[array].dtype;
    if (stated.bits || !element) return stated;
    return kb_type_uniform(element) ? kb_type_uniform(element)->dtype : element->dtype;
}

static kb_op_item array_item(const kb_op *op, size_t index, kb_role role)
{
    const kb_op_overload *overload = op->overloads.items[0];
    const kb_array_spec *array = &overload->contract.arrays.items[index];
    kb_op_item item = {array->name,
                       role,
                       array->on_host ? KB_ITEM_ON_HOST : 0,
                       fixed_dtype(overload, index),
                       NULL,
                       array->paired < (int)index ? array->paired : -1};
    KB_EACH (other, op->overloads)
        if (!kb_dtype_equal(fixed_dtype(*other, index), item.dtype)) item.generic = "";
    const kb_type *element = kb_op_instance_element(&overload->declared_types, index);
    int source = kb_dtype_source(array, index);
    if (item.generic)
        item.dtype = (kb_dtype){0};
    else if (!element)
        item.generic = overload->declared_types.signature->params
                           .items[kb_param_source_of_array(overload, index)->param]
                           .bare_type;
    else if (element->kind == KB_KIND_VOID && role != KB_ROLE_INPUT && source >= 0)
        /* A `void *` output has the dtype of this input, so name the input for the allocator. */
        item.generic = overload->contract.arrays.items[source].name;
    return item;
}

static kb_op_item scalar_item(kb_op *op, size_t index)
{
    const kb_op_overload *overload = op->overloads.items[0];
    const kb_param *param = kb_op_scalar_param(overload, &overload->declared_types, index);
    const kb_type *type = param->type ? kb_type_without_reference(param->type) : NULL;
    bool is_compound = type ? !type->dtype.bits : strchr(param->bare_type, '<') != NULL;
    return (kb_op_item){
        *param->name ? param->name
                     : kb_format(&op->arena, "arg%zu", overload->scalars.items[index] + 1),
        KB_ROLE_SCALAR,
        (*param->default_text ? KB_ITEM_OPTIONAL : 0U) | (is_compound ? KB_ITEM_COMPOUND : 0U),
        .updates = -1};
}

static void list_items(kb_op *op)
{
    const kb_op_overload *overload = op->overloads.items[0];
    size_t inputs = op->input_count = overload->contract.input_count;
    op->argument_count = inputs + overload->scalars.count;
    for (size_t i = 0; i < inputs; i++)
        KB_APPEND(&op->arena, op->items, array_item(op, i, KB_ROLE_INPUT));
    for (size_t i = 0; i < overload->scalars.count; i++)
        KB_APPEND(&op->arena, op->items, scalar_item(op, i));
    for (size_t i = inputs; i < overload->contract.arrays.count; i++)
        KB_APPEND(&op->arena, op->items,
                  array_item(op, i,
                             i < inputs + overload->contract.output_count ? KB_ROLE_OUTPUT
                                                                          : KB_ROLE_SCRATCH));
}

/* Returns whether a graph can capture the overload. It must be a kernel, since a launcher may wait.
 * Each pointer must be one of the contract's arrays or NULL, since any other needs staging. */
static bool can_capture(const kb_op_overload *overload)
{
    KB_EACH (source, overload->param_sources) {
        const kb_type *type = overload->declared_types.signature->params.items[source->param].type;
        bool is_null =
            source->kind == KB_PARAM_FROM_CONSTANT && source->constant.kind == KB_VALUE_NULL;
        bool is_whole = !source->part && (source->kind == KB_PARAM_FROM_ARRAY || is_null);
        if (!is_whole && type && kb_type_is_address(type)) return false;
        if (source->kind == KB_PARAM_FROM_CONSTANT && source->constant.kind == KB_VALUE_STRING)
            return false;
    }
    return overload->is_kernel;
}

/* Warns of an output whose pointer is const. Not an error: the function may cast const away. */
static void warn_of_const_outputs(const kb_op *op, const kb_op_overload *overload)
{
    const kb_program *program = &op->function->module->program;
    for (size_t i = op->input_count; i < overload->contract.arrays.count; i++)
        if (overload->declared_types.pointers[i] &&
            (overload->declared_types.pointers[i]->flags & KB_TYPE_TO_CONST))
            kb_warn(&program->callbacks,
                    "%s.op(): '%s' is an output, but its pointer is const; are "
                    "the contract's sides swapped?",
                    op->function->name, overload->contract.arrays.items[i].name);
}

typedef struct creation {
    kb_op *op;
    kb_module *module;
    const kb_op_options *options; /* NULL to restore from `bytes`. */
    kb_bytes bytes;
    bool warns;
} creation;

static kb_error *check_bound(kb_arena *arena, const kb_value *value)
{
    if (!value->name) return kb_errorf(KB_ERR_TYPE, "each value in bind needs a name");
    if (value->kind <= KB_VALUE_COMPLEX || value->kind == KB_VALUE_STRING) return NULL;
    static const char wanted[] = "a number, None or an expression (an array is an input)";
    return kb_error_prefix(kb_pack_refuse(arena, wanted, value), "bind's '%s' ", value->name);
}

/* Fills in the op. Even a new op is encoded and decoded, so that it behaves as a restored one. */
static kb_error *fill(void *context)
{
    const creation *c = context;
    kb_op *op = c->op;
    for (size_t i = 0; c->options && i < c->options->bind_count; i++)
        KB_TRY(check_bound(&op->arena, &c->options->bind[i]));
    op->saved = c->options
                    ? kb_op_encode(&op->arena, op->function, c->options)
                    : (kb_bytes){kb_copy(&op->arena, c->bytes.data, c->bytes.size), c->bytes.size};
    const char *spelling;
    KB_TRY(kb_op_decode(&op->arena, op->saved, &spelling, &op->options));
    if (!c->options) KB_TRY(kb_module_find(c->module, spelling, &op->function));
    KB_TRY(add_overloads(op));
    list_items(op);
    op->name = kb_op_make_name(op);
    op->can_capture = true;
    KB_EACH (overload, op->overloads) op->can_capture &= can_capture(*overload);
    if (c->warns) warn_of_const_outputs(op, op->overloads.items[0]);
    return NULL;
}

static kb_error *create(creation c, kb_function *function, kb_op **out_op)
{
    *out_op = NULL;
    if (!(c.op = calloc(1, sizeof *c.op))) return kb_error_no_memory();
    c.op->function = function;
    kb_error *err = kb_arena_run(&c.op->arena, fill, &c);
    if (err) {
        if (c.op->function) err = kb_error_prefix(err, "%s.op(): ", c.op->function->name);
        kb_arena_free(&c.op->arena);
        free(c.op);
        return err;
    }
    atomic_init(&c.op->refs, 1);
    kb_module_retain(c.module);
    *out_op = c.op;
    return NULL;
}

kb_error *kb_op_create(kb_function *function, const kb_op_options *options, kb_op **out_op)
{
    kb_op_options known = {0};
    kb_copy_sized(&known, options, sizeof known, options->struct_size);
    return create((creation){.module = function->module, &known, .warns = true}, function, out_op);
}

kb_error *kb_op_create_like(kb_function *function, const kb_op_options *options, kb_op **out_op)
{
    return create((creation){.module = function->module, options}, function, out_op);
}

kb_error *kb_op_restore(kb_module *module, const void *bytes, size_t size, kb_op **out_op)
{
    return create((creation){.module = module, .bytes = {bytes, size}}, NULL, out_op);
}

void kb_op_retain(kb_op *op) { atomic_fetch_add_explicit(&op->refs, 1, memory_order_relaxed); }

void kb_op_release(kb_op *op)
{
    /* acq_rel: the last owner must see the other owners' writes. */
    if (!op || atomic_fetch_sub_explicit(&op->refs, 1, memory_order_acq_rel) != 1) return;
    for (const kb_choice *choice = atomic_load(&op->choices); choice; choice = choice->next)
        kb_op_release(choice->op);
    kb_module_release(op->function->module);
    kb_arena_free(&op->arena);
    free(op);
}

const kb_op_item *kb_op_item_at(const kb_op *op, size_t index)
{
    return index < op->items.count ? &op->items.items[index] : NULL;
}

int kb_op_can_capture(const kb_op *op) { return op->can_capture; }
