/* Generates a thunk for each distinct signature: a function that makes the call from an array of
 * argument addresses.
 *
 * The generated file includes nothing, so it compiles in tens of milliseconds. Each type is
 * replaced by a plain type that the calling convention treats the same way. */
#include "compile/host/host_code.h"

/* On x86-64 and AArch64, a struct larger than REGISTER_LIMIT is always passed in memory. */
enum { REGISTER_LIMIT = 64, WORD = 8 };

typedef struct classes {
    /* What each byte of a struct belongs to: 'f' float, 'd' double, 'i' integer, or 0 padding. */
    char bytes[REGISTER_LIMIT];
    bool misaligned;
} classes;

static void classify(const kb_type *type, size_t offset, classes *out)
{
    if (kb_type_is_sequence(type)) {
        for (size_t i = 0; i < type->count; i++)
            classify(type->element, offset + i * type->element->size, out);
    } else if (type->kind == KB_KIND_STRUCT) {
        KB_EACH (member, type->members) {
            if (member->bit_size)
                memset(out->bytes + offset + member->offset, 'i', kb_bit_field_span(member));
            else
                classify(member->type, offset + member->offset, out);
        }
    } else {
        size_t part = type->dtype.code == KB_DTYPE_COMPLEX ? type->size / 2 : type->size;
        bool is_float = part >= 4 && (type->dtype.code == KB_DTYPE_FLOAT ||
                                      type->dtype.code == KB_DTYPE_COMPLEX);
        out->misaligned |= offset % part;
        for (size_t i = offset; i < offset + type->size; i++)
            if (out->bytes[i] != 'i')
                out->bytes[i] = (char)(!is_float ? 'i' : part == 4 ? 'f' : 'd');
    }
}

/* Returns C++ for a plain type that is passed like `type`, or NULL for a small packed struct. */
static const char *equivalent_type(kb_arena *arena, const kb_type *type)
{
    if (type->kind == KB_KIND_VOID) return "void";
    if (kb_type_is_address(type) || (type->flags & KB_TYPE_INDIRECT)) return "void *";
    bool is_class =
        type->dtype.code == KB_DTYPE_COMPLEX ||
        (type->dtype.code >= KB_DTYPE_FLOAT && type->dtype.code != KB_DTYPE_BOOL && type->size < 4);
    if (type->dtype.bits && !is_class) return kb_dtype_spelling(type->dtype);

    kb_text text = kb_text_new(arena);
    kb_text_printf(&text, "struct alignas(%zu) {", type->alignment);
    classes held = {0};
    if (type->size > REGISTER_LIMIT)
        kb_text_printf(&text, " char bytes[%zu];", type->size);
    else
        classify(type, 0, &held);
    if (held.misaligned && type->size <= (size_t)2 * WORD) return NULL;
    size_t used = sizeof held.bytes;
    while (used && !held.bytes[used - 1]) used--;
    for (size_t at = 0; at < used; at += WORD) {
        size_t size = used - at < WORD ? used - at : WORD;
        const char *word = held.bytes + at;
        if (!memchr(word, 'i', size) && !memchr(word, 'f', size) && !memchr(word, 'd', size))
            kb_text_printf(&text, " struct {} m%zu[%zu];", at, size);
        else if (memchr(word, 'i', size) || type->alignment < 4 || held.misaligned)
            kb_text_printf(&text, " char m%zu[%zu];", at, size);
        else if (memchr(word, 'd', size) && type->alignment >= WORD)
            kb_text_printf(&text, " double m%zu;", at);
        else
            kb_text_printf(&text, " float m%zu[%zu];", at, size / 4);
    }
    kb_text_put(&text, " }");
    return text.data;
}

static bool declare(kb_text *body, const char *name, const kb_type *type)
{
    const char *text = equivalent_type(body->arena, type);
    if (!text) return false;
    kb_text_printf(body, "typedef %s %s;\n", text, name);
    return true;
}

static const char *thunk_body(kb_arena *arena, const kb_signature *signature)
{
    kb_text body = kb_text_new(arena), types = kb_text_new(arena), values = kb_text_new(arena);
    if (!declare(&body, "R", signature->result)) return NULL;
    for (size_t i = 0; i < signature->params.count; i++) {
        const kb_type *type = signature->params.items[i].type;
        const char *name = kb_format(arena, "T%zu", i), *comma = i ? ", " : "";
        if (!declare(&body, name, type)) return NULL;
        kb_text_printf(&types, "%s%s", comma, name);
        kb_text_printf(&values, "%s%s(%s%s)a[%zu]", comma,
                       type->flags & KB_TYPE_INDIRECT ? "" : "*", name,
                       type->flags & KB_TYPE_INDIRECT ? "" : " *", i);
    }
    kb_text_printf(&body, "%s((R (*)(%s))f)(%s);\n",
                   signature->result->kind == KB_KIND_VOID ? "" : "*(R *)r = ", types.data,
                   values.data);
    return body.data;
}

kb_error *kb_host_build_add_thunks(kb_host_build *build)
{
    kb_job *job = build->job;
    kb_arena *arena = job->arena;
    kb_interface *interface = &job->binary.interface;
    kb_text source = kb_text_new(arena);
    kb_map by_body = {0};
    const char **names = kb_alloc(arena, interface->signatures.count, sizeof *names);
    KB_EACH (signature, interface->signatures) {
        if (!signature->result || *signature->refusal ||
            (signature->flags & (KB_SIGNATURE_KERNEL | KB_SIGNATURE_TENSORS)))
            continue;
        const char *body = thunk_body(arena, signature);
        if (!body) {
            signature->refusal = "it passes a small packed struct by value; pass it by pointer";
            continue;
        }
        void **name = kb_map_at(arena, &by_body, body);
        if (!*name) {
            *name = kb_format(arena, "kb_thunk_%zu", by_body.count);
            kb_text_printf(&source, "extern \"C\" void %s(void *f, void **a, void *r) {\n%s}\n",
                           (char *)*name, body);
        }
        names[signature - interface->signatures.items] = *name;
    }
    if (!source.size) return NULL;

    kb_strings command = kb_host_build_cxx(
        build, "-shared -nostdlib -fPIC -pipe -w -std=c++17 -fno-stack-protector -o "
               "kb_thunks.so kb_thunks.cpp");
    kb_elf thunks;
    KB_TRY(kb_job_write(job, "kb_thunks.cpp", source.data));
    KB_TRY(kb_job_run(job, &command));
    KB_TRY(kb_job_read_elf(job, "kb_thunks.so", &thunks));
    for (size_t i = 0; i < interface->signatures.count; i++) {
        const kb_elf_symbol *symbol = names[i] ? kb_elf_symbol_named(&thunks, names[i]) : NULL;
        if (names[i] && !symbol)
            return kb_errorf(KB_ERR_COMPILE, "the linker left out %s", names[i]);
        if (symbol) interface->signatures.items[i].thunk = symbol->value;
    }
    job->binary.thunks = kb_elf_strip(&thunks);
    return NULL;
}
