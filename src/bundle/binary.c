#include "bundle/binary.h"

#include "bundle/codec.h"
#include "reflect/validate.h"

static const char MAGIC[] = "KBBINARY";

/* Types form a graph, so a reference to a type is stored as a number. Types are numbered from 1 in
 * order of first use, and their definitions follow the rest of the interface in that order. */
typedef struct coder {
    kb_codec codec;
    KB_LIST(kb_type *) types;
} coder;

static void code_type(coder *c, const kb_type **type)
{
    kb_type *known = (kb_type *)*type;
    if (c->codec.writing && known && !known->number) {
        KB_APPEND(c->codec.arena, c->types, known);
        known->number = c->types.count;
    }
    uint64_t number = kb_codec_number(&c->codec, known ? known->number : 0);
    if (c->codec.writing || !number) return;
    if (number == c->types.count + 1)
        KB_APPEND(c->codec.arena, c->types, KB_NEW(c->codec.arena, kb_type));
    if (number <= c->types.count)
        *type = c->types.items[number - 1];
    else
        c->codec.in.failed = true;
}

static void code_definition(coder *c, kb_type *type)
{
    kb_codec *codec = &c->codec;
    kb_codec_string(codec, &type->name);
    KB_CODE_NUMBER(codec, type->kind);
    KB_CODE_NUMBER(codec, type->flags);
    KB_CODE_NUMBER(codec, type->size);
    KB_CODE_NUMBER(codec, type->alignment);
    KB_CODE_NUMBER(codec, type->dtype.code);
    KB_CODE_NUMBER(codec, type->dtype.bits);
    KB_CODE_NUMBER(codec, type->dtype.lanes);
    KB_CODE_NUMBER(codec, type->count);
    code_type(c, &type->element);
    KB_CODE_LIST(codec, type->members);
    KB_EACH (member, type->members) {
        kb_codec_string(codec, &member->name);
        code_type(c, &member->type);
        KB_CODE_NUMBER(codec, member->offset);
        KB_CODE_NUMBER(codec, member->bit_offset);
        KB_CODE_NUMBER(codec, member->bit_size);
        KB_CODE_NUMBER(codec, member->flags);
        KB_CODE_NUMBER(codec, member->value);
    }
}

static void code_params(coder *c, kb_params *params)
{
    KB_CODE_LIST(&c->codec, *params);
    KB_EACH (param, *params) {
        const char **texts[] = {&param->name, &param->spelling, &param->text, &param->default_text,
                                &param->bare_type};
        for (size_t i = 0; i < KB_COUNT(texts); i++) kb_codec_string(&c->codec, texts[i]);
        code_type(c, &param->type);
        KB_CODE_NUMBER(&c->codec, param->default_probe);
    }
}

static void code_signature(coder *c, kb_signature *s)
{
    kb_codec *codec = &c->codec;
    const char **texts[] = {&s->name, &s->full_name, &s->scope,   &s->symbol,
                            &s->doc,  &s->location,  &s->refusal, &s->result_spelling};
    for (size_t i = 0; i < KB_COUNT(texts); i++) kb_codec_string(codec, texts[i]);
    KB_CODE_NUMBER(codec, s->flags);
    KB_CODE_NUMBER(codec, s->unit);
    KB_CODE_NUMBER(codec, s->address);
    KB_CODE_NUMBER(codec, s->thunk);
    KB_CODE_NUMBER(codec, s->spill_bytes);
    code_type(c, &s->result);
    code_params(c, &s->params);
    code_params(c, &s->template_params);
    kb_codec_strings(codec, &s->aliases);
    KB_CODE_LIST(codec, s->imports);
    KB_EACH (index, s->imports) KB_CODE_NUMBER(codec, *index);
}

static void code_interface(coder *c, kb_interface *interface)
{
    kb_codec *codec = &c->codec;
    kb_codec_strings(codec, &interface->instances);
    KB_CODE_LIST(codec, interface->signatures);
    KB_EACH (signature, interface->signatures) code_signature(c, signature);
    KB_CODE_LIST(codec, interface->globals);
    KB_EACH (global, interface->globals) {
        kb_codec_string(codec, &global->name);
        kb_codec_string(codec, &global->symbol);
        code_type(c, &global->type);
        KB_CODE_NUMBER(codec, global->flags);
        KB_CODE_NUMBER(codec, global->address);
    }
    KB_CODE_LIST(codec, interface->types);
    KB_EACH (named, interface->types) {
        kb_codec_string(codec, &named->name);
        code_type(c, &named->type);
    }
    KB_CODE_LIST(codec, interface->imports);
    KB_EACH (import, interface->imports) {
        kb_codec_string(codec, &import->name);
        KB_CODE_NUMBER(codec, import->flags);
    }
    for (size_t i = 0; i < c->types.count; i++) code_definition(c, c->types.items[i]);
}

static void code_address_map(kb_codec *codec, kb_address_map *address_map)
{
    kb_codec_strings(codec, &address_map->files);
    KB_CODE_LIST(codec, address_map->lines);
    KB_EACH (line, address_map->lines) {
        KB_CODE_NUMBER(codec, line->address);
        KB_CODE_NUMBER(codec, line->file);
        KB_CODE_NUMBER(codec, line->line);
        KB_CODE_NUMBER(codec, line->column);
        codec->in.failed |= line->file >= address_map->files.count;
    }
    KB_CODE_LIST(codec, address_map->places);
    KB_EACH (place, address_map->places) {
        kb_codec_string(codec, &place->name);
        KB_CODE_NUMBER(codec, place->kind);
        KB_CODE_NUMBER(codec, place->is_per_thread);
        KB_CODE_NUMBER(codec, place->address);
        KB_CODE_NUMBER(codec, place->size);
    }
}

static void code_binary(coder *c, kb_binary *binary)
{
    kb_codec *codec = &c->codec;
    kb_codec_string(codec, &binary->target);
    KB_CODE_NUMBER(codec, binary->cuda_version);
    kb_codec_strings(codec, &binary->needs);
    KB_CODE_NUMBER(codec, binary->guest_version);
    KB_CODE_NUMBER(codec, binary->table_offset);
    KB_CODE_NUMBER(codec, binary->exports_address);
    code_interface(c, &binary->interface);
    kb_codec_bytes(codec, &binary->cubin);
    kb_codec_bytes(codec, &binary->thunks);
    kb_codec_bytes(codec, &binary->library);
    KB_CODE_NUMBER(codec, binary->watching);
    code_address_map(codec, &binary->address_map);
    if (!codec->writing && codec->version < 2) return;
    KB_CODE_LIST(codec, binary->interface.texture_reads);
    KB_EACH (read, binary->interface.texture_reads) {
        kb_codec_string(codec, &read->kernel);
        KB_CODE_NUMBER(codec, read->param);
        KB_CODE_NUMBER(codec, read->offset);
        KB_CODE_NUMBER(codec, read->ways);
    }
    kb_codec_strings(codec, &binary->interface.inline_namespaces);
    if (codec->writing ? kb_binary_is_emulated(binary) : codec->version >= 3)
        kb_codec_strings(codec, &binary->ptx);
}

kb_bytes kb_binary_write(kb_arena *arena, kb_binary *binary)
{
    coder c = {.codec = kb_codec_writer(arena)};
    code_binary(&c, binary);
    KB_EACH (type, c.types) (*type)->number = 0;
    /* Version 3 adds only the emulator's code, so earlier releases can still read any other. */
    return kb_codec_seal(&c.codec, MAGIC, kb_binary_is_emulated(binary) ? KB_BINARY_VERSION : 2);
}

kb_error *kb_binary_read(kb_arena *arena, kb_bytes *bytes, kb_binary *out)
{
    coder c = {0};
    *out = (kb_binary){0};
    KB_TRY(kb_codec_open(arena, bytes, MAGIC, KB_BINARY_VERSION, &c.codec));
    code_binary(&c, out);
    if (c.codec.in.failed)
        return kb_errorf(KB_ERR_VALUE, "it is damaged: the content is cut short");
    if (!kb_interface_is_valid(&out->interface, c.types.items, c.types.count))
        return kb_errorf(KB_ERR_VALUE,
                         "it is damaged: its signatures and types do not fit together");
    KB_EACH (type, c.types)
        if (c.codec.version < 2 && (*type)->kind == KB_KIND_STRUCT)
            kb_struct_infer_alternatives(*type);
    return NULL;
}
