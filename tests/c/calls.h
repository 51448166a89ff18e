/* Helpers for loading modules and calling their functions through kernbind.h. */
#pragma once

#include "check.h"

#define FLOAT32 ((kb_dtype){KB_DTYPE_FLOAT, 32, 1})
#define INT32 ((kb_dtype){KB_DTYPE_INT, 32, 1})
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* Initializers of a kb_value. */
#define INT(number) {KB_VALUE_INT, .as.i = (number)}
#define MEMBER(member, number) {KB_VALUE_INT, .name = (member), .as.i = (number)}
#define ARRAY(described) {KB_VALUE_ARRAY, .as.array.tensor = (described)}

/* Points to a temporary `type`: struct_size is filled in, and the other members follow. */
#define SIZED(type, ...) (&(type){sizeof(type), __VA_ARGS__})
#define ON_CPU SIZED(kb_load_options, .device = "cpu")

static inline kb_module *load(const char *folder, const char *name, const kb_load_options *options)
{
    char path[4096];
    kb_module *module;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    OK(kb_module_load((const char *[]){path}, 1, options, &module));
    return module;
}

static inline kb_function *find(kb_module *module, const char *name)
{
    kb_function *function;
    OK(kb_module_find(module, name, &function));
    return function;
}

static inline kb_op *make_op(kb_module *module, const char *name, kb_op_options options)
{
    kb_op *op;
    options.struct_size = sizeof options;
    OK(kb_op_create(find(module, name), &options, &op));
    return op;
}

static inline kb_array *zeros(int device, kb_dtype dtype, int64_t length)
{
    kb_array *array;
    OK(kb_array_create(SIZED(kb_array_options, &length, 1, dtype, NULL, device, KB_ARRAY_ZEROS),
                       &array));
    return array;
}
