/* Parses a contract's arrays and launch options, and validates them against each other. */
#include "contract/parser.h"

enum { DEFAULT_BLOCK = 256 };

int kb_contract_array(const kb_contract *contract, const char *name)
{
    KB_EACH (array, contract->arrays)
        if (kb_equal(array->name, name)) return (int)(array - contract->arrays.items);
    return -1;
}

static kb_error *read_dtype(kb_parser *p, kb_array_spec *array)
{
    const char *name = kb_parser_path(p), *dot = name ? strrchr(name, '.') : NULL;
    if (!name) return kb_parser_expected(p, "a dtype");
    if (dot && kb_equal(dot, ".dtype")) {
        array->dtype_from =
            kb_contract_array(p->contract, kb_copy(p->arena, name, (size_t)(dot - name)));
        if (array->dtype_from >= 0 && (size_t)array->dtype_from < p->contract->input_count)
            return NULL;
        return kb_errorf(KB_ERR_VALUE, "'%s' has the dtype %s, which names no input before it",
                         array->name, name);
    }
    array->dtype = kb_dtype_named(name);
    if (array->dtype.bits) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "'%s' has the dtype %s; write one such as float32, or x.dtype for an input's",
                     array->name, name);
}

static kb_error *read_dimension(kb_parser *p, kb_array_spec *array, bool is_input)
{
    bool starred = kb_parser_take(p, "*");
    const kb_expr *size;
    KB_TRY(kb_parser_expression(p, &size));
    kb_contract_name *name =
        size->kind == KB_EXPR_NAME && !kb_name_in(size->text, "sm_count sizeof(* stride(*")
            ? &p->contract->names.items[size->value]
            : NULL;
    if (starred && !name)
        return kb_errorf(KB_ERR_VALUE, "'%s' has *%s, but only a name can follow a star",
                         array->name, size->text);
    if (starred && array->star >= 0)
        return kb_errorf(KB_ERR_VALUE, "'%s' has two stars, so its axes could be split many ways",
                         array->name);
    if (starred && !is_input && !name->is_starred)
        return kb_errorf(KB_ERR_VALUE, "'%s' has *%s, but no input has it, so its axes are unknown",
                         array->name, size->text);
    if (starred) array->star = (int)array->dims.count;
    if (is_input && name) {
        name->is_dimension = true;
        name->is_starred |= starred;
    }
    KB_APPEND(p->arena, array->dims, size);
    if (array->dims.count <= KB_RANK) return NULL;
    return kb_errorf(KB_ERR_VALUE, "'%s' is over the limit of %d axes", array->name, KB_RANK);
}

static kb_error *read_array(kb_parser *p, bool is_input)
{
    const char *start = p->at;
    kb_array_spec array = {kb_parser_path(p), .star = -1, .dtype_from = -1, .paired = -1};
    if (!array.name) return kb_parser_expected(p, "an array's name");
    if (kb_parser_take(p, ":")) KB_TRY(read_dtype(p, &array));
    if (!kb_parser_take(p, "["))
        return kb_parser_expected(
            p, kb_format(p->arena, "the shape of '%s', such as [n] or [],", array.name));
    while (!kb_parser_take(p, "]")) {
        KB_TRY(read_dimension(p, &array, is_input));
        if (kb_parser_take(p, "]")) break;
        if (!kb_parser_take(p, ",")) return kb_parser_expected(p, "',' or ']'");
    }
    array.text = kb_parser_since(p, start);
    KB_APPEND(p->arena, p->contract->arrays, array);
    p->contract->input_count += is_input;
    if (p->contract->arrays.count <= KB_CONTRACT_ARRAYS) return NULL;
    return kb_errorf(KB_ERR_VALUE, "the contract is over the limit of %d arrays",
                     KB_CONTRACT_ARRAYS);
}

static kb_error *read_arrays(kb_parser *p, bool are_inputs)
{
    do KB_TRY(read_array(p, are_inputs));
    while (kb_parser_take(p, ","));
    return NULL;
}

static kb_error *read_sides(kb_parser *p, const kb_op_options *options)
{
    kb_contract *contract = p->contract;
    KB_TRY(kb_parser_start(p, "the contract", options->contract ? options->contract : ""));
    if (!kb_parser_take(p, "->")) {
        KB_TRY(read_arrays(p, true));
        if (!kb_parser_take(p, "->")) return kb_parser_expected(p, "',', or '->' and the outputs,");
    }
    KB_TRY(read_arrays(p, false));
    KB_TRY(kb_parser_end(p, "','"));
    contract->output_count = contract->arrays.count - contract->input_count;
    if (!options->scratch) return NULL;
    KB_TRY(kb_parser_start(p, "scratch", options->scratch));
    KB_TRY(read_arrays(p, false));
    return kb_parser_end(p, "','");
}

static bool same(const kb_expr *a, const kb_expr *b)
{
    return a->kind == b->kind && a->value == b->value &&
           (!a->left || (same(a->left, b->left) && same(a->right, b->right)));
}

static kb_error *pair_updated(kb_contract *contract)
{
    size_t inputs = contract->input_count;
    for (size_t i = 0; i < contract->arrays.count; i++) {
        kb_array_spec *array = &contract->arrays.items[i];
        size_t index = (size_t)kb_contract_array(contract, array->name);
        if (index == i) continue;
        kb_array_spec *first = &contract->arrays.items[index];
        if (index >= inputs || i < inputs || i >= inputs + contract->output_count ||
            first->paired >= 0)
            return kb_errorf(KB_ERR_VALUE, "'%s' is named twice", array->name);
        bool fits = first->dims.count == array->dims.count && first->star == array->star;
        for (size_t axis = 0; fits && axis < array->dims.count; axis++)
            fits = same(first->dims.items[axis], array->dims.items[axis]);
        if (!fits)
            return kb_errorf(KB_ERR_VALUE, "%s is updated, so it cannot become %s", first->text,
                             array->text);
        bool is_stated =
            array->dtype.bits || (array->dtype_from >= 0 && array->dtype_from != (int)index);
        if (is_stated &&
            (array->dtype_from != first->dtype_from || array->dtype.code != first->dtype.code ||
             array->dtype.bits != first->dtype.bits))
            return kb_errorf(KB_ERR_VALUE, "'%s' is updated, so it keeps the dtype on the left",
                             array->name);
        first->paired = (int)i;
        array->paired = (int)index;
    }
    return NULL;
}

static kb_error *mark_zeroed(kb_contract *contract, size_t index)
{
    kb_array_spec *array = &contract->arrays.items[index];
    array->zeroed = true;
    if (index >= contract->input_count) return NULL;
    return kb_errorf(KB_ERR_VALUE, "zeros names the input '%s'; only outputs can be cleared",
                     array->name);
}

static kb_error *mark_on_host(kb_contract *contract, size_t index)
{
    kb_array_spec *array = &contract->arrays.items[index];
    array->on_host = true;
    if (array->paired >= 0) contract->arrays.items[array->paired].on_host = true;
    return NULL;
}

static kb_error *mark(kb_parser *p, const char *what, const char *text,
                      kb_error *(*apply)(kb_contract *contract, size_t index))
{
    if (!text) return NULL;
    KB_TRY(kb_parser_start(p, what, text));
    do {
        const char *name = kb_parser_path(p);
        if (!name) return kb_parser_expected(p, "an array's name");
        int index = kb_contract_array(p->contract, name);
        if (index < 0)
            return kb_errorf(KB_ERR_VALUE, "%s names '%s', which is not in the contract", what,
                             name);
        KB_TRY(apply(p->contract, (size_t)index));
    } while (kb_parser_take(p, ","));
    return kb_parser_end(p, "','");
}

static kb_error *read_axes(kb_parser *p, const char *what, const char *text, kb_exprs *out)
{
    if (!text) return NULL;
    KB_TRY(kb_parser_start(p, what, text));
    do {
        const kb_expr *size;
        KB_TRY(kb_parser_expression(p, &size));
        KB_APPEND(p->arena, *out, size);
    } while (kb_parser_take(p, ","));
    KB_TRY(kb_parser_end(p, "an operator or ','"));
    if (out->count <= 3) return NULL;
    return kb_errorf(KB_ERR_VALUE, "%s needs 1 to 3 axes, got %zu", what, out->count);
}

/* Sets the default for threads=: one thread per element of the first output. Fails if that may be
 * wrong: if the block has several axes, or an input has a dimension that the output lacks. */
static kb_error *default_threads(kb_parser *p)
{
    static const char advice[] = "give threads= or grid=";
    kb_contract *contract = p->contract;
    const kb_array_spec *output = &contract->arrays.items[contract->input_count];
    if (contract->block.count > 1)
        return kb_errorf(KB_ERR_VALUE, "%s, since the block has several axes", advice);
    for (const kb_array_spec *input = contract->arrays.items; input < output; input++)
        KB_EACH (size, input->dims) {
            bool shared = false;
            KB_EACH (own, output->dims) shared |= same(*size, *own);
            if (!shared)
                return kb_errorf(KB_ERR_VALUE, "%s, since %s has the dimension %s, which %s lacks",
                                 advice, input->text, (*size)->text, output->text);
        }
    static const kb_expr one = {KB_EXPR_NUMBER, .value = 1, .text = "1"};
    const kb_expr *count = &one;
    KB_EACH (size, output->dims) {
        kb_expr product = {KB_EXPR_MULTIPLY, .left = count, *size, output->text};
        count = count == &one ? *size : kb_copy(p->arena, &product, sizeof product);
    }
    KB_APPEND(p->arena, contract->threads, count);
    return NULL;
}

static kb_error *read_launch(kb_parser *p, const kb_op_options *options)
{
    kb_contract *contract = p->contract;
    if (options->host)
        return kb_errorf(KB_ERR_VALUE, "it is a kernel, and host= is for a host function");
    if (options->threads && options->grid)
        return kb_errorf(KB_ERR_VALUE, "give threads= or grid=, not both");
    KB_TRY(read_axes(p, "threads", options->threads, &contract->threads));
    KB_TRY(read_axes(p, "grid", options->grid, &contract->grid));
    KB_TRY(read_axes(p, "block",
                     options->block ? options->block : kb_format(p->arena, "%d", DEFAULT_BLOCK),
                     &contract->block));
    if (options->shared)
        KB_TRY(kb_contract_expression(p->arena, contract, "shared", options->shared,
                                      &contract->shared));
    return options->threads || options->grid ? NULL : default_threads(p);
}

kb_error *kb_contract_parse(kb_arena *arena, const kb_op_options *options, bool has_launch,
                            kb_contract *out)
{
    *out = (kb_contract){0};
    kb_parser p = {arena, out};
    KB_TRY(read_sides(&p, options));
    KB_TRY(pair_updated(out));
    KB_TRY(mark(&p, "zeros", options->zeros, mark_zeroed));
    if (has_launch) {
        KB_TRY(read_launch(&p, options));
    } else if (options->threads || options->grid || options->block || options->shared) {
        return kb_errorf(KB_ERR_VALUE, "it is a host function, which launches its own kernels; "
                                       "leave out threads=, grid=, block= and shared=");
    } else if (options->host && kb_equal(options->host, "*")) {
        KB_EACH (array, out->arrays) array->on_host = true;
    } else {
        KB_TRY(mark(&p, "host", options->host, mark_on_host));
    }
    if (!options->condition) return NULL;
    p.in_condition = true;
    KB_TRY(kb_parser_start(&p, "requires", options->condition));
    KB_TRY(kb_parser_expression(&p, &out->condition));
    return kb_parser_end(&p, "an operator");
}
