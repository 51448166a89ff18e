/* An op as a layer of an inference engine: all of the TensorRT plugin that is not its C++
 * interface.
 *
 * A layer is made from three texts, which engines and ONNX files store, so they never change:
 *   module  kb_module_save_compiled's bytes, in base64
 *   op      kb_op_save's, in base64
 *   call    words, each followed by a space: the dtype of each input and output, then for each
 *           scalar or part of one, `name=kind:word:word` with the kb_value's kind and bits in hex
 *
 * A layer does not change once it is made, so any thread may use it. Arrays are dense; of their
 * kb_tensors only the data, dtype and shape are read. */
#pragma once

#include "kernbind.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KB_LAYER_MODULE, KB_LAYER_OP, KB_LAYER_CALL, KB_LAYER_FIELDS };
enum { KB_LAYER_RANK = 8, KB_LAYER_ARRAYS = 64 };

typedef struct kb_layer kb_layer;

typedef struct kb_layer_field {
    const char *text; /* Zero bytes at its end are ignored. NULL if the field is missing. */
    size_t size;
} kb_layer_field;

extern const char *const kb_layer_field_names[KB_LAYER_FIELDS];

/* Runs the module's code. `options` gives the callbacks. */
kb_error *kb_layer_create(const kb_layer_field fields[KB_LAYER_FIELDS],
                          const kb_load_options *options, kb_layer **out);
kb_layer *kb_layer_retain(kb_layer *layer);
void kb_layer_release(kb_layer *layer); /* Accepts NULL. */
/* For an execution context. Those run side by side, so each has its own copy of any variables. */
kb_error *kb_layer_attach(kb_layer *layer, kb_layer **out);

/* The text ends with a zero byte, and lives as long as the layer. */
kb_layer_field kb_layer_stored(const kb_layer *layer, int field);
int kb_layer_input_count(const kb_layer *layer);
int kb_layer_output_count(const kb_layer *layer);
/* Of the inputs, then the outputs; of 0 bits past them. */
kb_dtype kb_layer_dtype(const kb_layer *layer, int position);
kb_error *kb_layer_check_counts(const kb_layer *layer, int inputs, int outputs);

/* ---- The functions below need a tensor for each input, and for each output if they take those. */

typedef enum kb_layer_operator {
    KB_LAYER_ADD,
    KB_LAYER_SUBTRACT,
    KB_LAYER_MULTIPLY,
    KB_LAYER_DIVIDE, /* Rounds down. */
    KB_LAYER_CDIV,
    KB_LAYER_MIN,
    KB_LAYER_MAX
} kb_layer_operator;

/* The engine's own expressions for lengths. */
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

/* Fills a shape for each output. An input's length is -1 where it can vary. */
kb_error *kb_layer_shapes(const kb_layer *layer, const kb_tensor *inputs,
                          const kb_layer_algebra *algebra, kb_layer_shape *out);

/* Makes a run's checks, and gives bytes that are enough for any inputs that fit `inputs` and are no
 * longer than `largest` on any axis. */
kb_error *kb_layer_workspace(const kb_layer *layer, const kb_tensor *inputs,
                             const kb_tensor *largest, size_t *out_bytes);

/* The memory is a GPU's, and `stream` a cudaStream_t; on a machine with no GPU, it is the host's.
 */
kb_error *kb_layer_run(const kb_layer *layer, const kb_tensor *inputs, const kb_tensor *outputs,
                       void *workspace, void *stream);

#ifdef __cplusplus
}
#endif
