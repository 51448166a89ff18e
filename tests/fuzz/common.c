#include "fuzz.h"
#include "reflect/address_map.h"

kb_bytes next_part(kb_arena *arena, kb_bytes *rest, const char *mark)
{
    const unsigned char *end = memmem(rest->data, rest->size, mark, strlen(mark));
    size_t size = end ? (size_t)(end - rest->data) : rest->size,
           taken = end ? size + strlen(mark) : size;
    kb_bytes part = {kb_copy(arena, rest->data, size), size};
    *rest = (kb_bytes){rest->data + taken, rest->size - taken};
    return part;
}

void use_type(kb_arena *arena, const kb_type *type)
{
    if (kb_type_is_address(type)) type = type->element;
    kb_text layout = kb_text_new(arena);
    kb_type_layout(type, &layout);
    const kb_type *scalar = kb_type_uniform(type);
    CHECK(!scalar || kb_dtype_spelling(scalar->dtype));
    CHECK(!scalar || !kb_type_holds_address(type));
    if (type->kind != KB_KIND_STRUCT) return;
    KB_EACH (member, type->members) {
        size_t size = member->bit_size ? kb_bit_field_span(member) : member->type->size;
        CHECK(member->offset <= type->size && size <= type->size - member->offset);
    }
}

void use_signature(kb_arena *arena, const kb_signature *signature)
{
    kb_signature_text(arena, signature);
    if (signature->result) use_type(arena, signature->result);
    KB_EACH (param, signature->params)
        if (param->type) use_type(arena, param->type);
}

kb_error *use_dwarf(kb_arena *arena, const kb_dwarf_sections *sections)
{
    enum { CODE_END = 1 << 14 };
    kb_describer d;
    KB_TRY(kb_describer_init(arena, sections, &d));
    KB_EACH (die, d.dwarf.dies) {
        if (kb_die_defines_type(die))
            use_type(arena, kb_describe_type(&d, (uint32_t)(die - d.dwarf.dies.items)));
        if (die->tag == DW_TAG_FUNCTION) {
            kb_signature signature = kb_describe_function(&d, die);
            use_signature(arena, &signature);
        }
    }
    if (!sections->line.size) return NULL;
    kb_address_map layout = {0};
    KB_APPEND(arena, layout.files, "source.cpp");
    kb_address_map_read_lines(arena, sections, &d.dwarf, CODE_END, &layout);
    KB_EACH (line, layout.lines) CHECK(line->file < layout.files.count);
    return NULL;
}

typedef struct trial {
    kb_arena arena;
    kb_bytes input;
} trial;

static kb_error *run(void *context)
{
    trial *t = context;
    return fuzz(&t->arena,
                (kb_bytes){kb_copy(&t->arena, t->input.data, t->input.size), t->input.size});
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size)
{
    trial t = {.input = {data, size}};
    kb_error_free(kb_arena_run(&t.arena, run, &t));
    kb_arena_free(&t.arena);
    return 0;
}
