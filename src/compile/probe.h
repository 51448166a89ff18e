/* C++ appended to a source to make the compiler answer a question: which function a template's
 * arguments or a spelling name, or what a default argument's value is. */
#pragma once

#include "reflect/interface.h"

typedef struct kb_probe {
    const char *text;
    size_t unit;
} kb_probe;

/* A probe for this unit tests the macro to see which it is in. */
#define KB_EVERY_UNIT SIZE_MAX
#define KB_PROBE_UNIT "__KB_UNIT"

/* Asks all the questions in one build. They are numbered from 1. */
kb_probe kb_probe_joined(kb_arena *arena, const kb_probe *probes, size_t count);
/* The number in a symbol that starts with KB_PROBE_INSTANCE; SIZE_MAX for any other. */
size_t kb_probe_number(const char *symbol);
/* Records the symbol that the probe of that number asked for. */
void kb_probe_answer(kb_arena *arena, kb_interface *interface, size_t number, const char *symbol);

/* In all of these, `arguments` has C++ text for each template parameter, or NULL for its default.
 */

/* Builds an unbuilt signature. */
kb_probe kb_probe_instance(kb_arena *arena, const kb_signature *unbuilt,
                           const char *const *arguments, bool overloaded);
/* Builds the function that `spelling` names, with or without a parameter list. */
kb_probe kb_probe_spelling(kb_arena *arena, const char *spelling, size_t unit);
/* Defines KB_PROBE_VALUE as the default of `param`, which must be a constant. */
kb_probe kb_probe_default(kb_arena *arena, const kb_signature *declared,
                          const char *const *arguments, const kb_param *param);

bool kb_template_param_is_type(const kb_param *param);
/* Whether a parameter's bare type has `name` among its template arguments, as "complex<T>*" has T.
 */
bool kb_type_text_wraps(const char *bare_type, const char *name);
/* The T that an array of this dtype gives a parameter `Name<T> *`; NULL if it gives none. */
const char *kb_wrapped_spelling(const kb_param *template_param, kb_dtype dtype);
