/* The public objects. Only this folder asks for builds.
 *
 * A module's arena, and every list that grows after loading, is guarded by its mutex. Calls read
 * the lists that are marked _Atomic without it: their items are complete before they are linked,
 * and are never removed. */
#ifndef KB_MODULE_MODULE_H
#define KB_MODULE_MODULE_H

#include <stdatomic.h>

#include "base/os.h"
#include "build/build.h"
#include "call/direct.h"

/* One build, loaded on one device: the source as it is, or with a probe appended. */
typedef struct kb_unit {
    kb_device device;
    const char *probe; /* "" for the source as it is. */
    kb_bundle bundle;
    kb_image *image; /* NULL in a module that is only inspected. */
    struct kb_unit *next;
} kb_unit;

typedef struct kb_binding {
    kb_runnable runnable;
    const kb_plan *plan; /* May be NULL. */
    struct kb_binding *next;
} kb_binding;

/* One signature of a function, as the module's own device describes it. */
typedef struct kb_overload {
    const kb_signature *signature;
    _Atomic(kb_binding *) bindings; /* One per device that it has run on. */
    _Atomic(kb_value *) *defaults;  /* Per parameter, once known. */

    /* An unbuilt signature has instances. */
    _Atomic(struct kb_overload *) instances;
    bool has_namesakes;
    /* An instance has these; one found by its spelling has only the probe. */
    kb_probe probe;
    const kb_signature *declared;
    const char *const *arguments;
    struct kb_overload *next;
} kb_overload;

typedef struct kb_fixed {
    const char *name, *text;
} kb_fixed;

struct kb_function {
    kb_module *module;
    const char *name;
    const char *spelling;          /* NULL where the name serves. */
    _Atomic(const kb_plan *) plan; /* Of the last call, if a call like it must resolve alike. */
    KB_LIST(kb_overload *) overloads;
    KB_LIST(kb_fixed) fixed; /* Template parameters, in order of name. */
    const char *help;
};

struct kb_variable {
    kb_module *module;
    const kb_global *global;
    unsigned char *written; /* The last value assigned, for devices that load the module later. */
};

struct kb_module {
    atomic_uint refs;
    kb_os_mutex mutex;
    kb_arena arena;
    kb_program program;
    const char *device_option; /* As it was asked for, such as "auto". */
    kb_device device;
    kb_device_name device_name;
    kb_target target;
    bool inspect_only;

    kb_unit *units, *home;
    _Atomic(const kb_device *) last_device; /* Whose variables are the ones to read. */
    KB_LIST(kb_function *) functions;
    KB_LIST(kb_overload *) built_instances; /* Those that the source itself instantiates. */
    KB_LIST(kb_variable) variables;
    kb_map by_name; /* To functions; also by spellings and specialisations met since. */
};

/* Makes a module from the program that `fill` puts in it, with its device_option. */
kb_error *kb_module_create(const kb_load_options *options,
                           kb_error *(*fill)(kb_module *module, const kb_load_options *options,
                                             void *context),
                           void *context, kb_module **out_module);

KB_COLD __attribute__((returns_nonnull)) kb_error *kb_checks_need_cpu(kb_device device);

/* Runs `body` with the mutex held and the module's arena ready. It is not reentrant. */
kb_error *kb_module_locked(kb_module *module, kb_error *(*body)(void *context), void *context);

/* These need the mutex. */
kb_error *kb_module_unit(kb_module *module, kb_device device, const kb_probe *probe, kb_unit **out);
kb_overload *kb_overload_new(kb_module *module, const kb_signature *signature);
/* Builds the probe for the module's own device. */
kb_error *kb_overload_from_probe(kb_module *module, kb_probe probe, kb_overload **out);
/* An instance that the source already has, by its name with template arguments; or NULL. */
kb_overload *kb_module_built_instance(kb_module *module, const char *full_name);
kb_error *kb_overload_bind(kb_module *module, kb_overload *overload, kb_device device,
                           const kb_binding **out);
const kb_global *kb_unit_global(const kb_unit *unit, const kb_global *like);
/* Copies a whole variable in or out, after all work on the unit's device. */
kb_error *kb_unit_transfer(const kb_unit *unit, const kb_global *global, void *bytes, bool write);

/* These take the mutex when they need it. `frame` is bound to the overload's signature. */
kb_error *kb_overload_instance(const kb_function *function, kb_overload *unbuilt,
                               const kb_frame *frame, kb_overload **out, bool *out_numbers_decided);
/* `arguments` has C++ for each template parameter, or NULL for its default. */
kb_error *kb_overload_instantiate(kb_module *module, kb_overload *unbuilt,
                                  const char *const *arguments, kb_overload **out);
kb_error *kb_overload_prepare(kb_module *module, kb_overload *overload, kb_device device,
                              const kb_binding **out);
/* Also notes that the device is the last to have run. */
kb_error *kb_overload_binding(kb_module *module, kb_overload *overload, kb_device device,
                              const kb_binding **out);
/* Assigns the variable's whole size from `bytes`. */
kb_error *kb_variable_store(kb_variable *variable, void *bytes);
kb_error *kb_overload_default(kb_module *module, kb_overload *overload, size_t index,
                              kb_value **out);

/* If the stream is a graph's, that keeps the module. It may be NULL. */
kb_error *kb_module_keep_for(kb_module *module, kb_stream *stream);

/* The text that a template parameter is fixed to; or NULL. */
const char *kb_function_fixed(const kb_function *function, const char *name);
/* Refuses text that could be more than a type or an expression in a probe. */
kb_error *kb_check_fragment(const char *text);

#endif
