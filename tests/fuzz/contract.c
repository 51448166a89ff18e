/* The input is the texts of kb_op_options, and then a byte for each rank and length of a call. */
#include "contract/shapes.h"
#include "fuzz.h"

static int64_t next_length(kb_reader *reader) /* A negative one is not known. */
{
    static const int64_t edges[] = {3, 0, 1, -1, 256, INT32_MAX, (int64_t)1 << 32, INT64_MAX};
    return edges[kb_read_uint(reader, 1) % KB_COUNT(edges)];
}

static kb_error *take_inputs(kb_shapes *shapes, kb_reader *reader)
{
    const kb_contract *contract = shapes->contract;
    for (size_t i = 0; i < contract->input_count; i++) {
        kb_tensor *tensor = KB_NEW(shapes->arena, kb_tensor);
        int surplus = (int)((kb_read_uint(reader, 1) + 2) % 5) - 2;
        int ndim = (int)contract->arrays.items[i].dims.count + surplus;
        int64_t *shape = kb_alloc(shapes->arena, ndim < 0 ? 0 : (size_t)ndim, sizeof *shape);
        for (int axis = 0; axis < ndim; axis++) shape[axis] = next_length(reader);
        *tensor = (kb_tensor){.ndim = ndim < 0 ? -1 : ndim, .shape = shape};
        KB_TRY(kb_shapes_take(shapes, i, tensor, (kb_element_axes){0}));
    }
    for (size_t i = 0; i < contract->names.count; i++)
        if (!shapes->slots[i].is_set) kb_shapes_set(shapes, i, (kb_size){next_length(reader)});
    return NULL;
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    kb_op_options o = {sizeof o};
    const char **texts[] = {&o.contract,  &o.threads, &o.grid,  &o.block, &o.shared,
                            &o.condition, &o.scratch, &o.zeros, &o.host};
    for (size_t i = 0; i < KB_COUNT(texts); i++) {
        kb_bytes part = next_part(arena, &input, "|");
        *texts[i] = part.size ? (const char *)part.data : NULL;
    }
    kb_contract contract;
    KB_TRY(kb_contract_parse(arena, &o, !o.host, &contract));

    kb_reader reader = kb_reader_at(input, 0);
    kb_shapes shapes = kb_shapes_new(arena, &contract);
    KB_TRY(take_inputs(&shapes, &reader));
    for (size_t i = 0; i < contract.input_count; i++)
        KB_TRY(kb_shapes_check(&shapes, i, (kb_element_axes){0}));
    KB_TRY(kb_shapes_require(&shapes));
    for (size_t i = contract.input_count; i < contract.arrays.count; i++) {
        kb_size sizes[KB_RANK];
        int ndim;
        KB_TRY(kb_shapes_output(&shapes, i, (kb_element_axes){0}, sizes, &ndim));
        for (int axis = 0; axis < ndim; axis++) CHECK(sizes[axis].tree || sizes[axis].value >= 0);
    }
    kb_launch launch;
    KB_TRY(kb_shapes_launch(&shapes, &launch));
    for (int i = 0; i < 3; i++) CHECK(launch.grid[i] >= 0 && launch.block[i] >= 0);
    return NULL;
}
