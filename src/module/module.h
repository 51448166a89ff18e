/* The public objects. Only this folder asks for builds.
 *
 * A module's arena, and every list that grows after loading, is guarded by its lock. Calls read
 * the lists that are marked _Atomic without it: their items are complete before they are linked,
 * and are never removed. */
#pragma once

#include <stdatomic.h>

#include "base/library_group.h"
#include "base/locked.h"
#include "call/fast_call.h"
#include "compile/build.h"
#include "module/saved_state.h"
#include "reflect/relink.h"

typedef struct kb_initial_value { /* Of a variable that may hold addresses, or has no name in
                                     Python. */
    const unsigned char *bytes;   /* Its bytes before any call; or NULL. */
    bool is_reachable;            /* A function that can reach it has been called. */
} kb_initial_value;

/* One build, loaded on one device: the source as it is, or with a probe appended. */
typedef struct kb_device_build {
    kb_device device;
    const char *probe; /* "" for the source as it is. */
    kb_binary binary;
    kb_image *image; /* NULL in a module that is only inspected. */
    const struct kb_device_build
        *first_build; /* The source as it is on this device, which may be this one. */
    kb_initial_value
        *initial_values;          /* For each global; NULL until the first call or assignment. */
    struct kb_device_build *next; /* The one built before it. */
    kb_library_group *group;      /* Of a host library, whose image holds it; else NULL. */
    const char *runtime_name;     /* The loader's, for a home's copy of its binary's `runtime`. */
} kb_device_build;

typedef struct kb_prepared {
    kb_runnable runnable;
    const kb_fast_call *fast_call; /* May be NULL. */
    struct kb_prepared *next;
} kb_prepared;

/* One signature of a function, as the module's own device describes it. */
typedef struct kb_overload {
    const kb_signature *signature;
    _Atomic(kb_prepared *) prepared; /* One per device that it has run on. */
    _Atomic(kb_value *) *defaults;   /* Per parameter, once known. */

    /* An unbuilt signature has instances. */
    _Atomic(struct kb_overload *) instances;
    /* An instance has these; one found by its spelling has only the probe. */
    kb_probe probe;
    const kb_signature *declared;
    const char *const *arguments;
    struct kb_overload *next;
} kb_overload;

typedef struct kb_fixed_param {
    const char *name, *text;
} kb_fixed_param;

struct kb_function {
    kb_module *module;
    const char *name;
    const char *spelling; /* NULL where the name serves. */
    _Atomic(const kb_fast_call *)
        fast_call; /* Of the last call, if a call like it must resolve alike. */
    KB_LIST(kb_overload *) overloads;
    KB_LIST(kb_fixed_param) fixed; /* Template parameters, in order of name. */
    const char *help;
};

struct kb_variable {
    kb_module *module;
    const kb_global *global;
    /* What was assigned, for devices that load the module later; or NULL. Unless all of it was,
     * `is_written` has a 1 for each byte that counts. */
    unsigned char *written, *is_written;
};

/* Where a module's code comes from. */
typedef struct kb_origin {
    const char *kind;
    const char *magic; /* Of its saved modules. */
    /* For an origin that cannot compile, what gets a function that it lacks; else NULL. */
    const char *missing_hint;
    /* The binary lives in the module's arena. */
    kb_error *(*binary)(kb_module *module, const kb_target *target, kb_binary *out);
    /* Writes or reads what a saved module needs of it. What is read lives as long as the module. */
    kb_error *(*code)(kb_codec *codec, kb_module *module);
} kb_origin;

extern const kb_origin kb_origin_source, kb_origin_bundle, kb_origin_prebuilt;

/* An instance that was built after loading. */
typedef struct kb_used_instance {
    const char *spelling;
    kb_probe probe;
} kb_used_instance;

typedef KB_LIST(kb_used_instance) kb_used_instances;

typedef struct kb_open_bundle { /* A bundle, as its module holds it. */
    kb_bytes bytes;
    const char *folder; /* That held its file; or "". */
    kb_bundle bundle;
} kb_open_bundle;

typedef struct kb_prebuilt_state { /* A library that was built elsewhere, as its module holds it. */
    const char *path;
    struct kb_prebuilt_files *files; /* NULL once the module is loaded. */
    kb_hash hash;                    /* Of its content. */
    kb_binary binary;                /* For every device. */
    kb_strings problems;             /* That would keep it from loading; only if it is inspected. */
    bool is_private; /* It shares its variables with no other module of that library. */
} kb_prebuilt_state;

typedef struct kb_user_libraries { /* The user's own libraries, which every unit gets the same
                                      copies of. */
    bool is_found;
    kb_relinking how;
    KB_LIST(kb_library_group *) groups; /* The units' own hold them. */
} kb_user_libraries;

struct kb_module {
    atomic_uint refs;
    kb_lock lock;
    kb_arena arena;
    const kb_origin *origin;
    const char *title;  /* For messages: its first file. */
    kb_program program; /* A library's has its headers; a bundle's, only callbacks and hashes. */
    kb_open_bundle open_bundle;
    kb_prebuilt_state prebuilt;
    kb_user_libraries user_libraries;
    bool prefers_cpu;          /* It has nothing for a GPU, so "auto" means the CPU. */
    const char *device_option; /* As it was asked for, such as "auto". */
    kb_device device;
    kb_device_name device_name;
    kb_target target;
    bool inspect_only;

    kb_device_build *builds, *first_build;
    /* Its GPU was unused at the load, and nothing has needed it since. The units for that GPU are
     * loaded, but setting their variables would open a context, and so is put off. */
    bool is_deferred;
    _Atomic(const kb_device *) last_device; /* NULL until a function has used a device. */
    KB_LIST(kb_function *) functions;
    KB_LIST(kb_overload *) built_instances; /* Those that the source itself instantiates. */
    kb_used_instances used_instances;
    KB_LIST(kb_variable) variables;
    kb_state restored; /* From a saved module, for each build that loads. */
    kb_map by_name;    /* To functions; also by spellings and specialisations met since. */
};

static inline kb_interface *kb_module_interface(const kb_module *module)
{
    return &module->first_build->binary.interface;
}

static inline bool kb_module_compiles(const kb_module *module)
{
    return !module->origin->missing_hint;
}

static inline bool kb_module_defers(const kb_module *module, kb_device device)
{
    return module->is_deferred && kb_device_equal(device, module->device);
}

/* The caller's options, which may be NULL, at this release's size. */
kb_load_options kb_known_options(const kb_load_options *options);

/* Makes a module whose origin `fill` sets, with its title and what else that needs. */
kb_error *kb_module_create(const kb_load_options *options,
                           kb_error *(*fill)(kb_module *module, const kb_load_options *options,
                                             void *context),
                           void *context, kb_module **out_module);

/* shipped.c. The first two are fills, from a path and from a kb_bytes. */
kb_error *kb_module_open_bundle(kb_module *module, const kb_load_options *options, void *path);
kb_error *kb_module_open_bundle_bytes(kb_module *module, const kb_load_options *options,
                                      void *bytes);
/* Loads the libraries that a bundle's binary needs, other than those that are loaded as copies. */
kb_error *kb_bundle_load_needs(kb_module *module, const kb_binary *binary);
/* Refuses the options that only a compiler could follow. */
kb_error *kb_refuse_compiler_options(const kb_module *module, const kb_load_options *options);

/* Loads one of NVIDIA's libraries from where the caller's `locate` finds it. Returns whether the
 * name is one of theirs. */
bool kb_load_nvidia_library(kb_module *module, const char *name);

/* prebuilt.c: a fill, from a path. It leaves files open, for the second to close after the load. */
kb_error *kb_module_open_prebuilt(kb_module *module, const kb_load_options *options, void *path);
void kb_prebuilt_state_close(kb_prebuilt_state *prebuilt);
/* Says why the loader refused the library. Takes `err`. */
kb_error *kb_prebuilt_state_explain(const kb_prebuilt_state *prebuilt, kb_error *err);

/* linked.c: gives the unit its image. It needs the lock. */
kb_error *kb_device_build_load(kb_module *module, kb_device_build *build);

/* ship.c. `contents` may be NULL, and `archs` serves where it names none. `used_instances` are the
 * instances that a module in use has needed; with none known, NULL, a bare template warns. */
kb_error *kb_bundle_compile(kb_arena *arena, const kb_program *program,
                            const kb_bundle_options *contents, const char *const *archs,
                            const kb_used_instances *used_instances, kb_bytes *out);

/* match.c: functions that are already built, by spelling alone. The last two need the lock. */
/* The template arguments in a name, as C++; none if it has no brackets. */
kb_strings kb_template_arguments(kb_arena *arena, const char *name);
/* The template that an instance was made from; or NULL. */
const kb_signature *kb_template_of(const kb_interface *interface, const kb_signature *instance);
/* Whether its name alone would not tell the compiler which function is meant. */
bool kb_is_overloaded(const kb_interface *interface, const kb_signature *unbuilt);
kb_error *kb_match_instance(kb_module *module, const kb_signature *declared,
                            const char *const *arguments, const char *name, kb_overload **out);
/* `spelling` has the function's whole name, and then template arguments, parameters or both. */
kb_error *kb_match_spelling(kb_module *module, const kb_function *function, const char *spelling,
                            kb_overload **out);

/* Finds a signature by its name, in which namespaces may be left out where that is unambiguous.
 * `title` is for the message. */
kb_error *kb_signature_named(const kb_interface *interface, const char *title, const char *name,
                             const kb_signature **out);
bool kb_default_is_literal(const kb_param *param);
/* Asks for a default of a built function. An instance's name gives its template arguments. */
kb_probe kb_default_probe(kb_arena *arena, const kb_interface *interface,
                          const kb_signature *signature, const kb_param *param);

KB_COLD __attribute__((returns_nonnull)) kb_error *kb_checks_need_cpu(kb_device device);

/* Runs `body` with the lock held and the module's arena ready. It is not reentrant. */
kb_error *kb_module_locked(kb_module *module, kb_error *(*body)(void *context), void *context);

/* These need the lock. */
kb_error *kb_module_get_build(kb_module *module, kb_device device, const kb_probe *probe,
                              kb_device_build **out);
/* As kb_module_get_build, for a caller that only reads the binary: the unit may stay deferred. */
kb_error *kb_module_get_deferrable_build(kb_module *module, kb_device device, const kb_probe *probe,
                                         kb_device_build **out);
/* For work that any GPU can do, such as reading a default: the module's device, unless that is an
 * unused GPU which the user did not name, and another is in use. */
kb_error *kb_module_any_device(kb_module *module, kb_device *out);
/* The source as it is, on the device that ran last. Its variables are the ones to read. */
kb_error *kb_module_last_build(kb_module *module, kb_device_build **out);
kb_overload *kb_overload_new(kb_module *module, const kb_signature *signature);
/* Builds the probe for the module's own device. */
kb_error *kb_overload_from_probe(kb_module *module, kb_probe probe, kb_overload **out);
/* An instance that the source already has, by its name with template arguments; or NULL. */
kb_overload *kb_module_built_instance(kb_module *module, const char *full_name);
/* The variable of that name and size; or NULL. Where each file has a copy, they count from 0. */
const kb_global *kb_global_find(const kb_device_build *build, const kb_global *like, size_t copy);
kb_error *kb_global_address(const kb_device_build *build, const kb_global *global, void **out);
/* Copies a part of a variable in or out, after all work on the unit's device. */
kb_error *kb_global_transfer(const kb_device_build *build, const kb_global *global, size_t offset,
                             size_t size, void *bytes, bool write);
/* link.c, for a late build. The first refuses one that cannot share what it needs, before loading.
 */
kb_error *kb_device_build_check_sharing(kb_module *module, const kb_device_build *build);
kb_error *kb_device_build_share(kb_module *module, const kb_device_build *build);
/* variable.c: repeats the assignments so far, for a device that has just loaded the module. */
kb_error *kb_replay_assignments(kb_module *module, kb_device_build *build);
/* state.c. One of the first two comes before anything that could change a variable. */
kb_error *kb_record_initial_values(kb_module *module, kb_device_build *build);
kb_error *kb_module_note_call(kb_module *module, const kb_device_build *caller,
                              const kb_signature *signature);
kb_error *kb_device_build_restore(kb_module *module, kb_device_build *build);
/* Refuses a saved state with a value for which the module's first build has no variable. */
kb_error *kb_state_check_fits(const kb_state *state, const kb_device_build *first);
/* That of the device which ran last. It lives in `arena`. */
kb_error *kb_module_read_state(kb_module *module, kb_arena *arena, kb_state *out);

/* These take the lock when they need it. `frame` is bound to the overload's signature. */
kb_error *kb_overload_deduce(const kb_function *function, kb_overload *unbuilt,
                             const kb_frame *frame, kb_overload **out, bool *out_numbers_decided);
/* `arguments` has C++ for each template parameter, or NULL for its default. */
kb_error *kb_overload_instantiate(kb_module *module, kb_overload *unbuilt,
                                  const char *const *arguments, kb_overload **out);
kb_error *kb_overload_prepare(kb_module *module, kb_overload *overload, kb_device device,
                              const kb_prepared **out);
/* Also notes that the device is the last to have run. */
kb_error *kb_overload_prepare_call(kb_module *module, kb_overload *overload, kb_device device,
                                   const kb_prepared **out);
kb_error *kb_overload_default(kb_module *module, kb_overload *overload, size_t index,
                              kb_value **out);

/* If the stream is a graph's, that keeps the module. It may be NULL. */
kb_error *kb_module_retain_for_graph(kb_module *module, kb_stream *stream);

/* The text that a template parameter is fixed to; or NULL. */
const char *kb_fixed_text(const kb_function *function, const char *name);
/* Refuses text that could be more than a type or an expression in a probe. */
kb_error *kb_check_fragment(const char *text);
void kb_list_signature(kb_text *text, const kb_signature *signature, const char *note);
