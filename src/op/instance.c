/* Validates an op's parameter sources against a signature, and builds a template's instances. */
#include "call/pack.h"
#include "op/op.h"

static kb_error *check_array(const kb_op_overload *overload, size_t index, const kb_type *pointer)
{
    const kb_array_spec *array = &overload->contract.arrays.items[index];
    if (pointer && (!kb_type_is_address(pointer) || (pointer->flags & KB_TYPE_STREAM)))
        return kb_errorf(KB_ERR_TYPE, "'%s' (%s) is not a pointer to an array%s", array->name,
                         pointer->name,
                         pointer->kind == KB_KIND_STRUCT
                             ? "; name its member, as in A.elements"
                             : "; leave it out of the contract, and it is passed or bound");
    if (!pointer || !pointer->element) return NULL;
    const kb_type *element = kb_type_innermost(pointer->element);
    if (element->kind == KB_KIND_OPAQUE || kb_type_is_address(element))
        return kb_errorf(KB_ERR_TYPE, "'%s' points to %s, which an array cannot hold", array->name,
                         element->name);
    bool needs_dtype = index >= overload->contract.input_count && array->paired < 0 &&
                       array->dtype_from < 0 && !array->dtype.bits;
    if (element->kind == KB_KIND_VOID && needs_dtype)
        return kb_errorf(KB_ERR_TYPE,
                         "'%s' is a void *, so it needs a dtype, as in %s: float16[...] or %s: "
                         "x.dtype[...]",
                         array->name, array->name, array->name);
    return NULL;
}

static bool is_pointer_like(const kb_type *type)
{
    if (type->kind == KB_KIND_REFERENCE && (type->flags & KB_TYPE_TO_CONST)) type = type->element;
    return type && kb_type_holds_address(type);
}

static kb_error *left_out(kb_arena *arena, const kb_param *param)
{
    const kb_type *type = kb_type_without_reference(param->type);
    const char *name = param->name;
    if (type && type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members)
            if (name == param->name && kb_type_holds_address(member->type))
                name = kb_format(arena, "%s.%s", param->name, member->name);
    return kb_errorf(KB_ERR_VALUE,
                     "the pointer '%s' (%s) is left out; name it in the contract, or bind it, as "
                     "with bind={\"%s\": None}",
                     name, param->spelling, name);
}

/* Packs a parameter with dummy values, to find a member with no source or a bad bind= value. */
static kb_error *check_parameter(kb_arena *arena, const kb_op_overload *overload,
                                 const kb_param *param, size_t index)
{
    if (!param->type) return NULL;
    kb_value value = {KB_VALUE_NULL};
    KB_EACH (source, overload->param_sources) {
        if (source->param != index) continue;
        bool is_number =
            source->kind == KB_PARAM_FROM_SCALAR || source->kind == KB_PARAM_FROM_EXPRESSION;
        if (is_number && !source->part && is_pointer_like(param->type))
            return left_out(arena, param);
        if (source->kind == KB_PARAM_FROM_SCALAR) return NULL;
        kb_value *part;
        KB_TRY(kb_part_value(arena, &value, source->part, &part));
        const char *name = part->name;
        *part =
            source->kind == KB_PARAM_FROM_CONSTANT
                ? source->constant
                : (kb_value){source->kind == KB_PARAM_FROM_ARRAY ? KB_VALUE_POINTER : KB_VALUE_INT};
        part->name = name;
    }
    for (const kb_type *type = param->type; kb_type_is_address(type); type = type->element)
        if (!type->element) return NULL;
    kb_frame frame;
    kb_frame_init(&frame, arena);
    frame.name = param->name;
    kb_error *err = kb_pack(&frame, param->type, &value, kb_alloc(arena, param->type->size, 1));
    return err ? kb_error_prefix(err, "the contract and bind do not fill '%s' (%s): it ",
                                 param->name, param->spelling)
               : NULL;
}

kb_error *kb_op_instance_init(kb_arena *arena, const kb_op_overload *overload,
                              const kb_signature *signature, kb_op_instance *out)
{
    size_t count = overload->contract.arrays.count;
    *out = (kb_op_instance){NULL, signature, kb_alloc(arena, count, sizeof(kb_type *))};
    for (size_t i = 0; i < count; i++) {
        const kb_param_source *source = kb_param_source_of_array(overload, i);
        kb_error *err = kb_part_type(signature->params.items[source->param].type, source->part,
                                     &out->pointers[i]);
        if (err)
            return kb_error_prefix(err, "the contract has '%s', but ",
                                   overload->contract.arrays.items[i].name);
        KB_TRY(check_array(overload, i, out->pointers[i]));
    }
    for (size_t i = 0; i < signature->params.count; i++)
        KB_TRY(check_parameter(arena, overload, &signature->params.items[i], i));
    return NULL;
}

typedef struct request {
    kb_op *op;
    kb_op_overload *overload;
    const int64_t *key;
    const kb_op_instance **out;
    kb_arena scratch;
    kb_overload *callee;
} request;

static bool find(const kb_op_overload *overload, const int64_t *key, const kb_op_instance **out)
{
    size_t size = overload->template_arguments.count * sizeof *key;
    *out = atomic_load_explicit(&overload->instances, memory_order_acquire);
    while (*out && memcmp((*out)->key, key, size) != 0) *out = (*out)->next;
    return *out;
}

static kb_error *keep(void *context)
{
    const request *r = context;
    kb_op_overload *overload = r->overload;
    if (find(overload, r->key, r->out)) return NULL;
    kb_op_instance *instance = KB_NEW(&r->op->arena, kb_op_instance);
    KB_TRY(kb_op_instance_init(&r->op->arena, overload, r->callee->signature, instance));
    instance->callee = r->callee;
    instance->key =
        kb_copy(&r->op->arena, r->key, overload->template_arguments.count * sizeof *r->key);
    instance->next = atomic_load(&overload->instances);
    atomic_store(&overload->instances, instance);
    *r->out = instance;
    return NULL;
}

static kb_error *build(void *context)
{
    request *r = context;
    const kb_op_overload *overload = r->overload;
    size_t count = overload->template_arguments.count;
    const char **texts = kb_alloc(&r->scratch, count, sizeof *texts);
    for (size_t i = 0; i < count; i++) {
        const kb_template_argument *argument = &overload->template_arguments.items[i];
        kb_dtype dtype;
        memcpy(&dtype, &r->key[i], sizeof dtype);
        texts[i] = argument->expr         ? kb_format(&r->scratch, "%lld", (long long)r->key[i])
                   : argument->array < 0  ? argument->text
                   : argument->is_wrapped ? kb_wrapped_spelling(argument->param, dtype)
                                          : kb_dtype_spelling(dtype);
        if (argument->array >= 0 && !texts[i] &&
            !(argument->is_wrapped && *argument->param->default_text))
            return kb_errorf(KB_ERR_TYPE,
                             "the template parameter '%s' cannot be deduced from the dtype of "
                             "'%s'; fix it with specialize(%s=...)",
                             argument->name, overload->contract.arrays.items[argument->array].name,
                             argument->name);
    }
    KB_TRY(kb_overload_instantiate(r->op->function->module, overload->callee, texts, &r->callee));
    const kb_signature *signature = r->callee->signature;
    if (*signature->refusal)
        return kb_errorf(KB_ERR_UNSUPPORTED, "cannot be called: %s", signature->refusal);
    if (signature->params.count != overload->declared_types.signature->params.count ||
        !(signature->flags & KB_SIGNATURE_KERNEL) == overload->is_kernel)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "a macro hides what this template is; make the op from m[\"%s\"]",
                         signature->full_name);
    return NULL;
}

KB_COLD static kb_error *add_instance(kb_op *op, kb_op_overload *overload, const int64_t *key,
                                      const kb_op_instance **out)
{
    request r = {op, overload, key, out};
    KB_TRY(kb_arena_run_once(&r.scratch, build, &r));
    return kb_run_locked(&op->lock, &op->arena, keep, &r);
}

kb_error *kb_op_instantiate(kb_op *op, kb_op_overload *overload, const int64_t *key,
                            const kb_op_instance **out)
{
    return find(overload, key, out) ? NULL : add_instance(op, overload, key, out);
}
