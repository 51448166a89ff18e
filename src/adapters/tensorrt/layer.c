/* Makes a layer from the three text fields that an engine stores. */
#include <stdlib.h>

#include "adapters/tensorrt/parts.h"
#include "base/os.h"

const char *const kb_layer_field_names[KB_LAYER_FIELDS] = {"module", "op", "call"};

/* A restored module. Many layers may carry the same module, so they share it if it has no state. */
typedef struct kb_layer_code {
    struct kb_layer_code *next;
    kb_module *module;
    size_t users, size;
    char text[];
} code;

static kb_os_mutex mutex; /* Guards `restored` and each module's `users`. */
static code *restored;

typedef struct creation {
    kb_layer *layer;
    const kb_layer_field *fields;
    kb_arena scratch;
    kb_bytes module, op;
} creation;

static kb_error *damaged(int field)
{
    return kb_errorf(KB_ERR_VALUE, "the field '%s' is damaged", kb_layer_field_names[field]);
}

static kb_error *decode(kb_arena *arena, const kb_layer *layer, int field, kb_bytes *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    unsigned char values[256] = {0}; /* A digit's value plus one; 0 for other characters. */
    for (unsigned char i = 0; i < 64; i++) values[(unsigned char)digits[i]] = i + 1;
    kb_layer_field from = layer->fields[field];
    while (from.size && from.text[from.size - 1] == '=') from.size--;
    unsigned char *bytes = kb_alloc(arena, from.size + 1, 1);
    *out = (kb_bytes){bytes};
    unsigned pending = 0, count = 0;
    for (size_t i = 0; i < from.size; i++) {
        unsigned value = values[(unsigned char)from.text[i]];
        if (!value) return damaged(field);
        pending = pending << 6 | (value - 1);
        if ((count += 6) >= 8) bytes[out->size++] = (unsigned char)(pending >> (count -= 8));
    }
    return NULL;
}

static kb_error *decode_module(void *context)
{
    creation *c = context;
    return decode(&c->scratch, c->layer, KB_LAYER_MODULE, &c->module);
}

/* Finds the layer's module in `restored`, or restores it. The caller holds `mutex`. */
static kb_error *find_code(creation *c)
{
    kb_layer *layer = c->layer;
    kb_layer_field text = layer->fields[KB_LAYER_MODULE];
    code *found = restored;
    while (found && (found->size != text.size || kb_module_has_state(found->module) ||
                     memcmp(found->text, text.text, text.size) != 0))
        found = found->next;
    if (!found) {
        kb_module *module;
        KB_TRY(kb_arena_run(&c->scratch, decode_module, c));
        KB_TRY(kb_module_restore(c->module.data, c->module.size, &layer->options, &module));
        if (!(found = calloc(1, sizeof *found + text.size + 1))) {
            kb_module_release(module);
            return kb_error_no_memory();
        }
        *found = (code){restored, module, 0, text.size};
        memcpy(found->text, text.text, text.size);
        restored = found;
    }
    found->users++;
    layer->code = found;
    layer->fields[KB_LAYER_MODULE].text = found->text;
    return NULL;
}

static void release_code(code *used)
{
    kb_os_lock(&mutex);
    bool is_last = !--used->users;
    code **link = &restored;
    while (*link != used) link = &(*link)->next;
    if (is_last) *link = used->next;
    kb_os_unlock(&mutex);
    if (!is_last) return;
    kb_module_release(used->module);
    free(used);
}

static bool read_scalar(char *word, kb_value *out)
{
    char *at = strchr(word, '=');
    if (!at) return false;
    *at = 0;
    uint64_t numbers[3];
    for (int i = 0; i < 3; i++) {
        const char *start = at + 1;
        numbers[i] = strtoull(start, &at, 16);
        if (at == start || *at != (i < 2 ? ':' : 0)) return false;
    }
    *out = (kb_value){(uint16_t)numbers[0], .name = word};
    memcpy(out->as.f, numbers + 1, sizeof out->as.f);
    return numbers[0] <= KB_VALUE_COMPLEX;
}

static kb_error *read_call(kb_layer *layer)
{
    char *word = kb_copy_string(&layer->arena, layer->fields[KB_LAYER_CALL].text);
    size_t count = 0, arrays = layer->inputs + layer->outputs;
    for (char *end; (end = strchr(word, ' ')); word = end + 1, count++) {
        *end = 0;
        if (count < arrays ? !(layer->dtypes[count] = kb_dtype_named(word)).bits
                           : !read_scalar(word, KB_PUSH(&layer->arena, layer->scalars)))
            return damaged(KB_LAYER_CALL);
    }
    return *word || count < arrays ? damaged(KB_LAYER_CALL) : NULL;
}

static kb_error *fill(void *context)
{
    creation *c = context;
    kb_layer *layer = c->layer;
    for (int i = 0; i < KB_LAYER_FIELDS; i++) {
        kb_layer_field *field = &layer->fields[i];
        *field = c->fields[i];
        if (!field->text)
            return kb_errorf(KB_ERR_VALUE,
                             "the field '%s' is missing, or is not text; make the layer with "
                             "kernbind.tensorrt",
                             kb_layer_field_names[i]);
        while (field->size && !field->text[field->size - 1]) field->size--;
        if (i != KB_LAYER_MODULE) field->text = kb_copy(&layer->arena, field->text, field->size);
    }
    KB_TRY(decode(&layer->arena, layer, KB_LAYER_OP, &c->op));
    kb_os_lock(&mutex);
    kb_error *err = find_code(c);
    kb_os_unlock(&mutex);
    if (err) return err;
    KB_TRY(kb_op_restore(layer->code->module, c->op.data, c->op.size, &layer->op));
    const kb_op_item *item;
    for (size_t i = 0; (item = kb_op_item_at(layer->op, i)); i++) {
        layer->inputs += item->role == KB_ROLE_INPUT;
        layer->outputs += item->role == KB_ROLE_OUTPUT;
        layer->scratch += item->role == KB_ROLE_SCRATCH;
    }
    if (layer->inputs + layer->outputs + layer->scratch > KB_LAYER_ARRAYS)
        return kb_errorf(KB_ERR_UNSUPPORTED, "a layer has at most %d arrays", KB_LAYER_ARRAYS);
    return read_call(layer);
}

kb_error *kb_layer_create(const kb_layer_field fields[KB_LAYER_FIELDS],
                          const kb_load_options *options, kb_layer **out)
{
    *out = NULL;
    creation c = {calloc(1, sizeof(kb_layer)), fields};
    if (!c.layer) return kb_error_no_memory();
    atomic_init(&c.layer->refs, 1);
    c.layer->options = *options;
    kb_error *err = kb_arena_run(&c.layer->arena, fill, &c);
    kb_arena_free(&c.scratch);
    if (err)
        kb_layer_release(c.layer);
    else
        *out = c.layer;
    return err;
}

kb_layer *kb_layer_retain(kb_layer *layer)
{
    atomic_fetch_add_explicit(&layer->refs, 1, memory_order_relaxed);
    return layer;
}

void kb_layer_release(kb_layer *layer)
{
    /* acq_rel: the last owner must see the other owners' writes. */
    if (!layer || atomic_fetch_sub_explicit(&layer->refs, 1, memory_order_acq_rel) != 1) return;
    kb_op_release(layer->op);
    if (layer->code) release_code(layer->code);
    kb_arena_free(&layer->arena);
    free(layer);
}

kb_error *kb_layer_attach(kb_layer *layer, kb_layer **out)
{
    if (kb_module_has_state(layer->code->module))
        return kb_layer_create(layer->fields, &layer->options, out);
    *out = kb_layer_retain(layer);
    return NULL;
}

kb_layer_field kb_layer_stored(const kb_layer *layer, int field) { return layer->fields[field]; }

int kb_layer_input_count(const kb_layer *layer) { return (int)layer->inputs; }

int kb_layer_output_count(const kb_layer *layer) { return (int)layer->outputs; }

kb_dtype kb_layer_dtype(const kb_layer *layer, int position)
{
    return position >= 0 && position < KB_LAYER_ARRAYS ? layer->dtypes[position] : (kb_dtype){0};
}

kb_error *kb_layer_check_counts(const kb_layer *layer, int inputs, int outputs)
{
    if (inputs == (int)layer->inputs && outputs == (int)layer->outputs) return NULL;
    return kb_errorf(
        KB_ERR_TYPE,
        "the op's counts of inputs and outputs are %zu and %zu, and the layer's are %d "
        "and %d",
        layer->inputs, layer->outputs, inputs, outputs);
}
