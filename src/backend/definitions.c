#include "backend/definitions.h"

static _Thread_local const kb_host_code *starting;

kb_value kb_box_value(kb_arena *arena, const kb_box *box,
                      kb_value (*tensor)(void *context, kb_guest_tensor *tensor), void *context)
{
    switch (box->kind) {
    case KB_BOX_BOOL: return (kb_value){KB_VALUE_BOOL, .as.i = box->as.i};
    case KB_BOX_INT: return (kb_value){KB_VALUE_INT, .as.i = box->as.i};
    case KB_BOX_UINT: return (kb_value){KB_VALUE_UINT, .as.i = box->as.i};
    case KB_BOX_FLOAT: return (kb_value){KB_VALUE_FLOAT, .as.f = {box->as.f[0]}};
    case KB_BOX_COMPLEX: return (kb_value){KB_VALUE_COMPLEX, .as.f = {box->as.f[0], box->as.f[1]}};
    case KB_BOX_TEXT:
        return (kb_value){KB_VALUE_STRING,
                          .as.string = {kb_copy(arena, box->as.text, box->count), box->count}};
    case KB_BOX_TENSOR:
        return tensor ? tensor(context, box->as.tensor)
                      : (kb_value){KB_VALUE_OTHER, .as.string.text = "a tensor"};
    case KB_BOX_INTS:
    case KB_BOX_LIST:
    case KB_BOX_TUPLE: break;
    default: return (kb_value){KB_VALUE_NULL};
    }
    kb_value *items = kb_alloc(arena, box->count, sizeof *items);
    for (size_t i = 0; i < box->count; i++)
        items[i] = box->kind == KB_BOX_INTS
                       ? (kb_value){KB_VALUE_INT, .as.i = box->as.ints[i]}
                       : kb_box_value(arena, &box->as.items[i], tensor, context);
    return (kb_value){KB_VALUE_LIST, box->kind == KB_BOX_TUPLE ? KB_VALUE_READ_ONLY : 0,
                      .as.list = {items, box->count}};
}

static const char *copied(kb_arena *arena, const char *text)
{
    return text ? kb_copy_string(arena, text) : "";
}

static kb_error *add(void *context)
{
    const kb_guest_definition *given = context;
    kb_definitions *definitions = starting->binary->load->definitions;
    kb_arena *arena = definitions->arena;
    kb_definition copy = {given->kind,
                          given->flags,
                          copied(arena, given->library),
                          copied(arena, given->name),
                          copied(arena, given->key),
                          copied(arena, given->doc),
                          copied(arena, given->types),
                          .invoke = given->invoke,
                          given->callable};
    if (kb_host_holds(starting, given->address))
        copy.address = (size_t)((const char *)given->address - starting->base);
    if (given->value) copy.value = kb_box_value(arena, given->value, NULL, NULL);
    for (size_t i = 0; i < given->parameter_count; i++) {
        const kb_box *fallback = given->parameters[i].fallback;
        kb_value value =
            fallback ? kb_box_value(arena, fallback, NULL, NULL) : (kb_value){KB_VALUE_OTHER};
        value.name = copied(arena, given->parameters[i].name);
        KB_APPEND(arena, copy.parameters, value);
    }
    KB_APPEND(arena, definitions->all, copy);
    return NULL;
}

void kb_host_define(const kb_guest_definition *definition)
{
    if (!starting)
        kb_host_report(kb_errorf(KB_ERR_UNSUPPORTED,
                                 "it registers a function, which is possible only while it loads"));
    else if (starting->binary->load->definitions)
        kb_host_report(
            kb_arena_run(starting->binary->load->definitions->arena, add, (void *)definition));
}

static kb_error *run_registrars(const kb_host_code *library)
{
    const kb_guest_exports *exports = library->exports;
    if (library->binary->guest_version < 4 || library->first_build != library ||
        exports->registrars == exports->registrars_end)
        return NULL;
    kb_os_constructors registrars = {
        (size_t)((const char *)exports->registrars - kb_os_library_base(library->code)),
        (size_t)(exports->registrars_end - exports->registrars)};
    kb_error *err = kb_host_construct(library, library->code, registrars);
    return err ? kb_error_prefix(err, "registering the source's functions failed: ") : NULL;
}

kb_error *kb_host_start(const kb_host_code *library, kb_os_constructors constructors)
{
    const kb_host_code *outer = starting;
    starting = library;
    kb_error *err = kb_host_construct(library, library->code, constructors);
    err = err ? kb_error_prefix(err, "a static constructor of the source failed: ")
              : run_registrars(library);
    starting = outer;
    return err;
}
