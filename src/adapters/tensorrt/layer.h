/* An op as a layer of a TensorRT engine: all the plugin's logic, without the C++ interface.
 *
 * A layer is made from three text fields. Engines and ONNX files store them, so they never change:
 *   module  the bytes from kb_module_save_compiled, in base64
 *   op      the bytes from kb_op_save, in base64
 *   call    words, each followed by a space: the dtype of each input and output, then for each
 *           scalar or part of one, `name=kind:word:word` with the kb_value's kind and bits in hex
 *
 * A layer is immutable, so any thread may use it. Arrays are dense, and only the data, dtype and
 * shape of a kb_tensor are read. */
#pragma once

#include "kernbind.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KB_LAYER_MODULE, KB_LAYER_OP, KB_LAYER_CALL, KB_LAYER_FIELDS };
enum { KB_LAYER_RANK = 8, KB_LAYER_ARRAYS = 64 };

typedef struct kb_layer kb_layer;

typedef struct kb_layer_field {
    const char *text; /* Trailing zero bytes are ignored. NULL if the field is missing. */
    size_t size;
} kb_layer_field;

extern const char *const kb_layer_field_names[KB_LAYER_FIELDS];

/* Restores the module, and so runs its code. Only the callbacks in `options` are used. */
kb_error *kb_layer_create(const kb_layer_field fields[KB_LAYER_FIELDS],
                          const kb_load_options *options, kb_layer **out);
kb_layer *kb_layer_retain(kb_layer *layer);
void kb_layer_release(kb_layer *layer); /* Accepts NULL. */
/* Gives a layer for one execution context. Contexts run concurrently, so each gets its own copy of
 * a module that has state. */
kb_error *kb_layer_attach(kb_layer *layer, kb_layer **out);

/* Returns a field's text, which ends with a zero byte and is valid as long as the layer. */
kb_layer_field kb_layer_stored(const kb_layer *layer, int field);
int kb_layer_input_count(const kb_layer *layer);
int kb_layer_output_count(const kb_layer *layer);
/* Returns an array's dtype, numbering the inputs and then the outputs. Past them, `bits` is 0. */
kb_dtype kb_layer_dtype(const kb_layer *layer, int position);
kb_error *kb_layer_check_counts(const kb_layer *layer, int inputs, int outputs);

/* ---- Below, `inputs` has a tensor for each input, and `outputs` has one for each output. */

typedef enum kb_layer_operator {
    KB_LAYER_ADD,
    KB_LAYER_SUBTRACT,
    KB_LAYER_MULTIPLY,
    KB_LAYER_DIVIDE, /* Rounds down. */
    KB_LAYER_CDIV,
    KB_LAYER_MIN,
    KB_LAYER_MAX
} kb_layer_operator;

/* Callbacks that build TensorRT's symbolic expressions for lengths. */
typedef struct kb_layer_algebra {
    const void *(*constant)(void *context, int64_t value);
    const void *(*axis)(void *context, int64_t input, int64_t axis);
    const void *(*apply)(void *context, kb_layer_operator, const void *left, const void *right);
    void *context;
} kb_layer_algebra;

typedef struct kb_layer_shape {
    int32_t ndim;
    const void *lengths[KB_LAYER_RANK];
} kb_layer_shape;

/* Fills in a shape for each output. In `inputs`, a length of -1 is dynamic. */
kb_error *kb_layer_shapes(const kb_layer *layer, const kb_tensor *inputs,
                          const kb_layer_algebra *algebra, kb_layer_shape *out);

/* Validates the inputs as a run would. Gives a workspace size that is enough for any inputs which
 * match `inputs` and are no longer than `largest` on any axis. */
kb_error *kb_layer_workspace(const kb_layer *layer, const kb_tensor *inputs,
                             const kb_tensor *largest, size_t *out_bytes);

/* Runs the op on GPU memory and a cudaStream_t; or on host memory, if the machine has no GPU. */
kb_error *kb_layer_run(const kb_layer *layer, const kb_tensor *inputs, const kb_tensor *outputs,
                       void *workspace, void *stream);

#ifdef __cplusplus
}
#endif
