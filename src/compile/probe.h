/* A probe is C++ appended to a source to ask the compiler a question: which function a template
 * instance or a spelling refers to, or what value a default argument has. */
#pragma once

#include "reflect/interface.h"

typedef struct kb_probe {
    const char *text;
    size_t unit;
    bool is_stub; /* `text` is a stub's symbol. Only its kernel is compiled: see kb_deferred. */
} kb_probe;

/* A `unit` of KB_EVERY_UNIT puts a probe in all units. The macro KB_PROBE_UNIT says which one. */
#define KB_EVERY_UNIT SIZE_MAX
#define KB_PROBE_UNIT "__KB_UNIT"

/* Combines probes into one, so that a single build answers them all. They are numbered from 1. */
kb_probe kb_probe_joined(kb_arena *arena, const kb_probe *probes, size_t count);
/* Returns the probe's number from a KB_PROBE_INSTANCE symbol, or SIZE_MAX for another symbol. */
size_t kb_probe_number(const char *symbol);
/* Records `symbol` as the function that probe `number` asked for. */
void kb_probe_answer(kb_arena *arena, kb_interface *interface, size_t number, const char *symbol);

/* Below, `arguments` has C++ text for each template parameter, or NULL to use its default. */

/* Asks the compiler to build the function that `unbuilt` declares, usually a template instance. */
kb_probe kb_probe_instance(kb_arena *arena, const kb_signature *unbuilt,
                           const char *const *arguments, bool overloaded);
/* Asks for the function that `spelling` names, as in "f<int>" or "f(float *, int)". */
kb_probe kb_probe_spelling(kb_arena *arena, const char *spelling, size_t unit);
/* Asks for the default of `param`, which must be a constant, as the variable KB_PROBE_VALUE. */
kb_probe kb_probe_default(kb_arena *arena, const kb_signature *declared,
                          const char *const *arguments, const kb_param *param);

bool kb_template_param_is_type(const kb_param *param);
/* Whether `name` is a template argument in `bare_type`, as T is in "complex<T>*". */
bool kb_type_text_wraps(const char *bare_type, const char *name);
/* Returns the T that an array of `dtype` implies for a parameter `Name<T> *`, or NULL. */
const char *kb_wrapped_spelling(const kb_param *template_param, kb_dtype dtype);
