/* The input is a TensorFlow op's lines. Each starts with a byte that gives its kind. */
#include "opdef/opdef.h"

#include "fuzz.h"

static kb_box example(kb_arena *arena, kb_box item, bool is_list)
{
    kb_box items[] = {item, item};
    return is_list ? (kb_box){KB_BOX_LIST, 2, {.items = kb_copy(arena, items, sizeof items)}}
                   : item;
}

static kb_box example_attr(kb_arena *arena, const kb_attr_def *attr)
{
    if (attr->fallback) return *attr->fallback;
    kb_box item = attr->kind == 'h'                        ? (kb_box){KB_BOX_NONE}
                  : attr->kind == 's' || attr->kind == 't' ? kb_text_box("float")
                                                           : (kb_box){KB_BOX_INT, 0, {3}};
    return example(arena, item, attr->is_list);
}

static void call(kb_arena *arena, kb_op_def *op, bool prefers_gpu)
{
    kb_box *args = kb_alloc(arena, op->guest.parameter_count, sizeof *args), *arg = args;
    KB_EACH (input, op->inputs) {
        kb_box dtype = kb_text_box(input->dtype ? kb_tf_dtype_name(input->dtype) : "float32");
        kb_box tensor = {KB_BOX_TUPLE, 1, {.items = kb_copy(arena, &dtype, sizeof dtype)}};
        *arg++ = example(arena, tensor, kb_arg_is_list(input));
    }
    KB_EACH (attr, op->given) *arg++ = example_attr(arena, *attr);
    *arg = kb_text_box("node");
    char message[KB_GUEST_MESSAGE_SIZE];
    const kb_guest_node *node = kb_op_def_table.resolve(&op->guest, args, prefers_gpu, message);
    if (!node) return;
    CHECK(node == kb_op_def_table.resolve(&op->guest, args, prefers_gpu, message));
    CHECK((size_t)node->kernel < op->kernels.count);
    for (int i = 0; i < node->outputs.slot_count; i++)
        CHECK(kb_tf_dtype_is_supported(node->outputs.slots[i].dtype));
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    KB_LIST(kb_guest_line) lines = {0};
    do {
        kb_bytes part = next_part(arena, &input, "\n");
        kb_guest_line_kind kind = lines.count && part.size ? *part.data % 8 : KB_LINE_OP;
        KB_APPEND(arena, lines, (kb_guest_line){kind, part.size ? (char *)part.data + 1 : "", 6});
    } while (input.size);
    kb_guest_op *op = kb_op_def_table.open(lines.items, lines.count);
    CHECK(op);
    call(arena, (kb_op_def *)op, false);
    kb_op_def_table.forget(op, "node", NULL);
    call(arena, (kb_op_def *)op, true);
    kb_op_def_table.close(op, NULL);
    return NULL;
}
