/* The input is opened as a bundle twice: as it is, and with its parts wrapped as a heading and
 * binaries with valid checksums. The bundle is only inspected, so none of its code is loaded. */
#include "bundle/bundle.h"

#include "bundle/codec.h"
#include "fuzz.h"

static void use_function(kb_module *module, const char *name, kb_function *function)
{
    const char *help;
    kb_result *result;
    kb_error_free(kb_function_help(function, &help));
    kb_error_free(kb_function_describe(function, &result));
    kb_result_free(result);
    kb_error_free(kb_module_find(module, name, &function));
}

static kb_error *inspect(kb_arena *arena, const void *bytes, size_t size)
{
    const kb_load_options options = {sizeof options, .device = "cpu", .flags = KB_LOAD_INSPECT};
    kb_module *module;
    kb_function *function;
    kb_variable *variable;
    kb_result *result;
    const kb_type *type;
    const char *name;
    KB_TRY(kb_module_load_bundle(bytes, size, &options, &module));
    kb_error_free(kb_module_describe(module, &result));
    kb_result_free(result);
    for (size_t i = 0; (name = kb_module_function(module, i, &function)); i++) {
        use_function(module, kb_format(arena, "%s<float>", name), function);
        use_function(module, kb_format(arena, "%s(int *)", name), function);
    }
    for (size_t i = 0; kb_module_type(module, i, &type); i++) use_type(arena, type);
    for (size_t i = 0; kb_module_variable(module, i, &variable); i++)
        use_type(arena, kb_variable_type(variable));
    kb_module_release(module);
    return NULL;
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    kb_error_free(inspect(arena, input.data, input.size));
    kb_text sealed = kb_text_new(arena);
    while (input.size) {
        kb_bytes content = next_part(arena, &input, PART_MARK);
        kb_codec codec = kb_codec_writer(arena);
        kb_text_add(&codec.out, content.data, content.size);
        kb_codec_seal(&codec, sealed.size ? "KBBINARY" : KB_BUNDLE_MAGIC,
                      sealed.size && content.size % 4 ? KB_BINARY_VERSION : 1);
        kb_text_add(&sealed, codec.out.data, codec.out.size);
    }
    return inspect(arena, sealed.data, sealed.size);
}
