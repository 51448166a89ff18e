/* Makes an op's definition from its lines, and works out the function that calls it. */
#include <stdio.h>
#include <stdlib.h>

#include "opdef/opdef.h"

typedef struct opening {
    kb_op_def *op;
    const kb_guest_line *lines;
    size_t count;
} opening;

static kb_error *parse_lines(const opening *o)
{
    kb_op_def *op = o->op;
    kb_arena *arena = &op->arena;
    for (size_t i = 1; i < o->count; i++) {
        if (o->lines[i].kind == KB_LINE_OP)
            return kb_errorf(KB_ERR_VALUE, "the op is registered twice");
        if (o->lines[i].kind != KB_LINE_ATTR) continue;
        kb_attr_def attr = {0};
        KB_TRY(kb_attr_parse(arena, o->lines[i].text, &attr));
        KB_APPEND(arena, op->attrs, attr);
    }
    for (size_t i = 1; i < o->count; i++) {
        kb_guest_line line = o->lines[i];
        line.text = kb_copy_string(arena, line.text);
        if (line.kind == KB_LINE_INPUT || line.kind == KB_LINE_OUTPUT) {
            kb_arg_defs *args = line.kind == KB_LINE_INPUT ? &op->inputs : &op->outputs;
            KB_TRY(kb_arg_parse(op, line.text, KB_PUSH(arena, *args)));
        } else if (line.kind == KB_LINE_KERNEL) {
            KB_APPEND(arena, op->kernels, (kb_kernel_def){line.text, line.number});
            op->guest.has_gpu_kernel |= kb_name_in(line.text, "GPU DEFAULT");
        } else if (line.kind > KB_LINE_KERNEL && op->kernels.count) {
            KB_APPEND(arena, op->kernels.items[op->kernels.count - 1].lines, line);
        }
    }
    return NULL;
}

/* As in TensorFlow's Python functions, attributes with a default come last. */
static void choose_parameters(kb_op_def *op)
{
    KB_EACH (input, op->inputs) {
        if (input->type) input->type->is_inferred = true;
        if (input->count) input->count->is_inferred = true;
    }
    for (int has_default = 0; has_default < 2; has_default++)
        KB_EACH (attr, op->attrs)
            if (!attr->is_inferred && !attr->fallback == !has_default)
                KB_APPEND(&op->arena, op->given, attr);

    KB_LIST(kb_guest_parameter) all = {0};
    KB_EACH (input, op->inputs) KB_APPEND(&op->arena, all, (kb_guest_parameter){input->name});
    KB_EACH (attr, op->given)
        KB_APPEND(&op->arena, all, (kb_guest_parameter){(*attr)->name, (*attr)->fallback});
    static const kb_box no_name = {KB_BOX_TEXT, 0, {.text = ""}};
    KB_APPEND(&op->arena, all, (kb_guest_parameter){"_node", &no_name});
    op->guest.parameters = all.items;
    op->guest.parameter_count = all.count;
    op->guest.input_count = op->inputs.count;
    op->guest.output_count = op->outputs.count;
}

static void add_arg_types(kb_text *text, const kb_arg_defs *args, const char *item)
{
    KB_EACH (arg, *args) kb_text_printf(text, "%s%s", kb_arg_is_list(arg) ? "[" : "", item);
}

static const char *types_of(kb_op_def *op, const char *result, const char *input)
{
    kb_text text = kb_text_new(&op->arena);
    kb_text_put(&text, result);
    add_arg_types(&text, &op->inputs, input);
    KB_EACH (attr, op->given) {
        char kind = (*attr)->kind;
        kb_text_printf(&text, "%s%s", (*attr)->is_list ? "[" : "",
                       kind == 'i'   ? "l"
                       : kind == 'f' ? "d"
                       : kind == 'b' ? "b"
                       : kind == 'h' ? "?[l"
                                     : "t");
    }
    kb_text_put(&text, "t");
    return text.data;
}

static void choose_types(kb_op_def *op)
{
    kb_text outputs = kb_text_new(&op->arena);
    add_arg_types(&outputs, &op->outputs, "T");
    const char *result = op->outputs.count > 1 ? kb_format(&op->arena, "(%s)", outputs.data)
                         : op->outputs.count   ? outputs.data
                                               : "v";
    op->guest.types = types_of(op, result, "T");
    op->guest.inference_types = types_of(op, "(b[l[(t?[l))", "(t?[l?T)");
}

static const char *doc_of(const opening *o)
{
    kb_text text = kb_text_new(&o->op->arena);
    kb_text_printf(&text, "The TensorFlow op %s.\n", o->op->name);
    static const char *const labels[] = {[KB_LINE_INPUT] = "input   ",
                                         [KB_LINE_OUTPUT] = "output  ",
                                         [KB_LINE_ATTR] = "attr    ",
                                         [KB_LINE_DOC] = "\n"};
    for (kb_guest_line_kind kind = KB_LINE_INPUT; kind <= KB_LINE_DOC; kind++)
        for (size_t i = 1; i < o->count; i++)
            if (o->lines[i].kind == kind)
                kb_text_printf(&text, "\n%s%s", labels[kind], o->lines[i].text);
    return text.data;
}

typedef KB_LIST(kb_box) boxes;

static kb_box list_box(boxes items)
{
    return (kb_box){KB_BOX_LIST, items.count, {.items = items.items}};
}

static kb_box bool_box(bool value) { return (kb_box){KB_BOX_BOOL, 0, {.i = value}}; }

static kb_box tuple_box(kb_arena *arena, const kb_box *items, size_t size)
{
    return (kb_box){KB_BOX_TUPLE, size / sizeof *items, {.items = kb_copy(arena, items, size)}};
}

#define TUPLE(arena, ...) tuple_box(arena, (kb_box[]){__VA_ARGS__}, sizeof((kb_box[]){__VA_ARGS__}))

static kb_box describe_args(kb_arena *arena, const kb_arg_defs *args)
{
    boxes all = {0};
    KB_EACH (arg, *args)
        KB_APPEND(arena, all,
                  TUPLE(arena, kb_text_box(arg->name),
                        kb_text_box(arg->dtype ? kb_tf_dtype_name(arg->dtype) : NULL),
                        kb_text_box(arg->type ? arg->type->name : NULL),
                        kb_text_box(arg->count ? arg->count->name : NULL)));
    return list_box(all);
}

static kb_box describe_attr(kb_arena *arena, const kb_attr_def *attr)
{
    kb_strings names = kb_tf_dtype_names(arena, attr->dtypes);
    boxes dtypes = {0};
    KB_EACH (name, names) KB_APPEND(arena, dtypes, kb_text_box(*name));
    return TUPLE(arena, kb_text_box(attr->name), kb_text_box(kb_copy(arena, &attr->kind, 1)),
                 bool_box(attr->is_list), bool_box(attr->is_inferred), list_box(dtypes),
                 list_box((boxes){(kb_box *)attr->fallback, attr->fallback != NULL}));
}

/* python/kernbind/_op/op_def.py reads this. */
static kb_box describe(kb_op_def *op)
{
    kb_arena *arena = &op->arena;
    boxes attrs = {0};
    KB_EACH (attr, op->given) KB_APPEND(arena, attrs, describe_attr(arena, *attr));
    KB_EACH (attr, op->attrs)
        if (attr->is_inferred) KB_APPEND(arena, attrs, describe_attr(arena, attr));
    kb_box inputs = describe_args(arena, &op->inputs), outputs = describe_args(arena, &op->outputs);
    return TUPLE(arena, kb_text_box(op->name), kb_text_box(op->guest.doc),
                 kb_text_box(op->guest.problem), bool_box(op->is_stateful), inputs, outputs,
                 list_box(attrs));
}

static kb_error *fill_in(void *context)
{
    const opening *o = context;
    kb_op_def *op = o->op;
    op->name = kb_copy_string(&op->arena, o->lines->text);
    op->is_stateful = o->lines->number;
    op->guest.name = kb_snake_case(&op->arena, op->name);
    op->guest.doc = doc_of(o);
    kb_error *err = parse_lines(o);
    if (err) { /* The module's other ops still work. */
        char message[KB_GUEST_MESSAGE_SIZE];
        snprintf(message, sizeof message, "%s", kb_error_message(err));
        kb_error_free(err);
        op->guest.problem = kb_copy_string(&op->arena, message);
        op->attrs.count = op->inputs.count = op->outputs.count = 0;
    }
    choose_parameters(op);
    choose_types(op);
    op->guest.description = describe(op);
    return NULL;
}

static void close_op(kb_guest_op *guest, void (*destroy)(void *instance))
{
    if (!guest) return;
    kb_node_forget(guest, NULL, destroy);
    kb_arena_free(&((kb_op_def *)guest)->arena);
    free(guest);
}

static kb_guest_op *open_op(const kb_guest_line *lines, size_t count)
{
    kb_op_def *op = calloc(1, sizeof *op);
    if (!op) return NULL;
    if (kb_succeeded(kb_arena_run(&op->arena, fill_in, &(opening){op, lines, count})))
        return &op->guest;
    close_op(&op->guest, NULL);
    return NULL;
}

const kb_guest_op_table kb_op_def_table = {open_op, kb_node_resolve, kb_node_forget, close_op};
