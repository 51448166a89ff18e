/* An op's definition as bytes. docs/formats.md gives the format. */
#include "bundle/codec.h"
#include "op/op.h"

static const char MAGIC[] = "KBOPDEF\n";
/* Version 2 adds `success`. An op without it is still written as version 1, because the op's name
 * is a hash of these bytes. */
enum { VERSION = 2 };

static void code_optional(kb_codec *codec, const char **string)
{
    if (kb_codec_number(codec, *string != NULL)) kb_codec_string(codec, string);
}

static void code_bound(kb_codec *codec, kb_value *value)
{
    kb_codec_string(codec, &value->name);
    KB_CODE_NUMBER(codec, value->kind);
    if (value->kind == KB_VALUE_STRING) {
        if (codec->writing)
            value->as.string.text =
                kb_copy(codec->arena, value->as.string.text, value->as.string.size);
        kb_codec_string(codec, &value->as.string.text);
        value->as.string.size = strlen(value->as.string.text);
        return;
    }
    uint64_t words[2];
    memcpy(words, value->as.f, sizeof words);
    for (int i = 0; value->kind && i < 1 + (value->kind == KB_VALUE_COMPLEX); i++)
        KB_CODE_NUMBER(codec, words[i]);
    memcpy(value->as.f, words, sizeof words);
    if (value->kind > KB_VALUE_COMPLEX) codec->in.failed = true;
}

static void code(kb_codec *codec, const char **spelling, kb_op_options *options)
{
    const char **texts[] = {&options->contract, &options->threads, &options->grid,
                            &options->block,    &options->shared,  &options->condition,
                            &options->scratch,  &options->zeros,   &options->host};
    kb_codec_string(codec, spelling);
    for (size_t i = 0; i < KB_COUNT(texts); i++) code_optional(codec, texts[i]);
    KB_LIST(kb_value) bind = {(kb_value *)options->bind, options->bind_count};
    KB_CODE_LIST(codec, bind);
    KB_EACH (value, bind) code_bound(codec, value);
    options->bind = bind.items;
    options->bind_count = bind.count;
    if (codec->writing ? options->success != NULL : codec->version >= 2)
        kb_codec_string(codec, &options->success);
}

kb_bytes kb_op_encode(kb_arena *arena, const kb_function *function, const kb_op_options *options)
{
    kb_codec codec = kb_codec_writer(arena);
    kb_op_options copy = *options;
    const char *spelling = kb_function_spelling(function);
    copy.bind = kb_copy(arena, options->bind, options->bind_count * sizeof *options->bind);
    code(&codec, &spelling, &copy);
    return kb_codec_seal(&codec, MAGIC, options->success ? VERSION : 1);
}

kb_error *kb_op_decode(kb_arena *arena, kb_bytes bytes, const char **out_spelling,
                       kb_op_options *out)
{
    kb_codec codec;
    *out = (kb_op_options){sizeof *out};
    kb_error *err = kb_codec_open(arena, &bytes, MAGIC, VERSION, &codec);
    if (!err) code(&codec, out_spelling, out);
    if (!err && codec.in.failed) err = kb_errorf(KB_ERR_VALUE, "it is damaged");
    return err ? kb_error_prefix(err, "restoring a saved op: ") : NULL;
}

const void *kb_op_save(const kb_op *op, size_t *out_size)
{
    *out_size = op->saved.size;
    return op->saved.data;
}
