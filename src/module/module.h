/* Modules, their functions and their variables. A function has overloads, and an overload runs in a
 * device build that contains its code. All builds are started from src/module.
 *
 * A module's lock guards its arena and every list that grows after the load. Calls read the _Atomic
 * lists without the lock: an item is complete before it is added, and is never removed. */
#pragma once

#include <stdatomic.h>

#include "backend/definitions.h"
#include "base/library_group.h"
#include "base/locked.h"
#include "call/fast_call.h"
#include "compile/build.h"
#include "module/saved_state.h"
#include "reflect/relink.h"

/* A variable's value before any call, which kb_module_save compares with to find what changed. It
 * is recorded only for small variables that may hold addresses or have no name in Python. */
typedef struct kb_initial_value {
    const unsigned char *bytes; /* NULL if the value was not recorded. */
    bool is_reachable;          /* A function that can reach the variable has been called. */
} kb_initial_value;

/* One build, loaded on one device: a first build (the source as it is) or a late build. */
typedef struct kb_device_build {
    kb_device device;
    const char *probe; /* The C++ that a late build appends to the source; "" in a first build. */
    kb_binary binary;
    kb_image *image;                           /* NULL in a module that is only inspected. */
    const struct kb_device_build *first_build; /* The first build on this device; may be itself. */
    kb_initial_value *initial_values; /* One per global; NULL until the first call or assignment. */
    struct kb_device_build *next;     /* The module's next older build. */
    kb_library_group *group;          /* The host code's group, or NULL. Retained by `image`. */
    const char *runtime_name;   /* In a first build, the soname of its copy of the CUDA runtime. */
    kb_definitions definitions; /* What a first build's code registered. */
} kb_device_build;

typedef struct kb_prepared { /* An overload that is ready to run on one device. */
    kb_runnable runnable;
    const kb_fast_call *fast_call; /* NULL if the overload cannot use the fast call. */
    struct kb_prepared *next;
} kb_prepared;

/* One signature of a function, as compiled for the module's own device. An overload is "unbuilt" if
 * it has no code yet: it is a template, or a function that the compiler did not emit. */
typedef struct kb_overload {
    const kb_signature *signature;
    _Atomic(kb_prepared *) prepared;         /* One for each device that it has run on. */
    _Atomic(kb_value *) *defaults;           /* One per parameter; NULL until it is first needed. */
    _Atomic(struct kb_overload *) instances; /* Of an unbuilt overload; linked by `next`. */

    /* The other fields are for instances. One that kb_module_find built has only `probe`. */
    kb_probe probe;
    const kb_signature *declared; /* The template. */
    const char *const *arguments; /* The template arguments as C++; NULL for a default. */
    struct kb_overload *next;
} kb_overload;

typedef struct kb_fixed_param { /* A template parameter that specialize() has fixed to `text`. */
    const char *name, *text;
} kb_fixed_param;

struct kb_function {
    kb_module *module;
    const char *name;
    const char *spelling; /* What to pass to kb_module_find to get it; NULL if that is `name`. */
    /* The last call's fast call, tried first. Not stored if the overload or instance could depend
     * on the types of Python numbers, since the next call may need another. */
    _Atomic(const kb_fast_call *) fast_call;
    KB_LIST(kb_overload *) overloads;
    KB_LIST(kb_fixed_param) fixed; /* Sorted by name. */
    const char *help;
};

struct kb_variable {
    kb_module *module;
    const kb_global *global;
    /* `written` holds the bytes assigned so far, for devices that load the module later; or NULL.
     * `is_written` has a 1 for each assigned byte, or is NULL if all of them were assigned. */
    unsigned char *written, *is_written;
};

/* Where a module's code comes from: source, a bundle or a prebuilt library. */
typedef struct kb_origin {
    const char *kind;  /* "source", "bundle" or "library" */
    const char *magic; /* The first bytes of a saved module with this origin. */
    /* Advice to add to the error for a missing function. NULL for source, which can compile it. */
    const char *missing_hint;
    /* Gets the first build's binary for `target`. The binary lives in the module's arena. */
    kb_error *(*binary)(kb_module *module, const kb_target *target, kb_binary *out);
    /* Writes or reads the origin's part of a saved module. The module owns what is read. */
    kb_error *(*code)(kb_codec *codec, kb_module *module);
} kb_origin;

extern const kb_origin kb_origin_source, kb_origin_bundle, kb_origin_prebuilt;

/* An instance that was asked for after the load. A bundle made from the module includes it. */
typedef struct kb_used_instance {
    const char *spelling;
    kb_probe probe;
} kb_used_instance;

typedef KB_LIST(kb_used_instance) kb_used_instances;

typedef struct kb_open_bundle { /* The bundle that a module was loaded from. */
    kb_bytes bytes;
    const char *folder; /* The folder of the bundle's file; "" if there was no file. */
    kb_bundle bundle;
} kb_open_bundle;

typedef struct kb_prebuilt_state { /* The prebuilt library that a module was loaded from. */
    const char *path;
    struct kb_prebuilt_files *files; /* The open files; NULL once the module is loaded. */
    kb_hash hash;                    /* A hash of the library's content. */
    kb_binary binary;                /* The thunks that call the library, on any device. */
    kb_strings problems;             /* Why it cannot load; only in an inspected module. */
    bool is_private; /* The module has its own copy of the library, and so its own variables. */
} kb_prebuilt_state;

/* The user's libraries that a module needs. They are loaded from copies (see prebuilt/copies.h),
 * and all the module's device builds use the same copies. */
typedef struct kb_user_libraries {
    bool is_found;                      /* The other fields have been filled. */
    kb_relinking how;                   /* The edits that link host code to the copies. */
    KB_LIST(kb_library_group *) groups; /* The copies' groups, which the device builds retain. */
} kb_user_libraries;

struct kb_module {
    atomic_uint refs;
    kb_lock lock;
    kb_arena arena;
    const kb_origin *origin;
    const char *title; /* The module's name in messages: usually the path of its first file. */
    /* The sources and options. For a prebuilt library, the sources are its headers. For a bundle,
     * only the callbacks and hashes are set. */
    kb_program program;
    kb_open_bundle open_bundle;
    kb_prebuilt_state prebuilt;
    kb_user_libraries user_libraries;
    bool prefers_cpu;          /* The module has no code for a GPU, so "auto" means the CPU. */
    const char *device_option; /* The device as the load asked for it, such as "auto". */
    kb_device device;
    kb_device_name device_name;
    kb_target target;
    bool inspect_only;

    kb_device_build *builds;      /* All the device builds, newest first. */
    kb_device_build *first_build; /* The first build on the module's own device. */
    /* The module's GPU has no context, and nothing has needed one yet. The builds for that GPU are
     * loaded, but setting their variables is deferred, since it would open a context. */
    bool is_deferred;
    _Atomic(const kb_device *) last_device; /* Where a function last ran; NULL if none has. */
    KB_LIST(kb_function *) functions;
    KB_LIST(kb_overload *) built_instances; /* The instances in the first build. */
    kb_used_instances used_instances;
    KB_LIST(kb_variable) variables;
    kb_state restored; /* A saved module's variables, written to each new device build. */
    kb_map by_name;    /* Functions by name, and by each spelling or specialization used so far. */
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

/* ---- module.c */

/* Returns a full-size copy of `options`, which may be NULL or an older, shorter struct. */
kb_load_options kb_known_options(const kb_load_options *options);
/* A callback for kb_module_create. It sets the origin, the title and the origin's own fields. */
typedef kb_error *kb_module_opener(kb_module *module, const kb_load_options *options, void *from);
kb_error *kb_module_create(const kb_load_options *options, kb_module_opener *opener, void *from,
                           kb_module **out_module);
/* Runs `body` with the module's lock held and its arena ready. It is not reentrant. */
kb_error *kb_module_locked(kb_module *module, kb_error *(*body)(void *context), void *context);
/* If `stream` is capturing a graph, makes that graph retain the module. `stream` may be NULL. */
kb_error *kb_module_retain_for_graph(kb_module *module, kb_stream *stream);
/* Needs the lock. */
kb_overload *kb_overload_new(kb_module *module, const kb_signature *signature);
KB_COLD __attribute__((returns_nonnull)) kb_error *kb_checks_need_cpu(kb_device device);

/* ---- bundle_open.c, bundle_write.c and prebuilt.c: the origins other than source. */

/* Callbacks for kb_module_create. `from` is a path; for kb_module_open_bundle_bytes, a kb_bytes. */
kb_module_opener kb_module_open_bundle, kb_module_open_bundle_bytes, kb_module_open_prebuilt;
/* Loads the libraries that a bundle's binary needs, except those in `module->user_libraries`. */
kb_error *kb_bundle_load_needs(kb_module *module, const kb_binary *binary);
/* Fails if `options` has defines, include folders, libraries or compiler options. */
kb_error *kb_refuse_compiler_options(const kb_module *module, const kb_load_options *options);
/* Returns whether `name` is one of NVIDIA's libraries. If so, tries to load it from the paths that
 * the `locate` callback gives. */
bool kb_load_nvidia_library(kb_module *module, const char *name);
/* Compiles `program` into a bundle. `archs` is used if `contents` is NULL or lists none. If
 * `used_instances` is NULL, this warns of each kernel template that gets no instance. */
kb_error *kb_bundle_compile(kb_arena *arena, const kb_program *program,
                            const kb_bundle_options *contents, const char *const *archs,
                            const kb_used_instances *used_instances, kb_bytes *out);
/* Closes the files that kb_module_open_prebuilt leaves open during the load. */
void kb_prebuilt_state_close(kb_prebuilt_state *prebuilt);
/* Returns an error that says why the library did not load, in place of the loader's `err`. */
kb_error *kb_prebuilt_state_explain(const kb_prebuilt_state *prebuilt, kb_error *err);

/* ---- device_build.c. The caller holds the lock, except to prepare an overload. */

/* Finds or makes the build with `probe` on `device`, with its variables set. A NULL `probe` means
 * the first build. */
kb_error *kb_module_get_build(kb_module *module, kb_device device, const kb_probe *probe,
                              kb_device_build **out);
/* As kb_module_get_build, but sets no variables while `is_deferred`. Use it to read the binary. */
kb_error *kb_module_get_deferrable_build(kb_module *module, kb_device device, const kb_probe *probe,
                                         kb_device_build **out);
/* Gets the first build on the device that ran last. Reads of variables use that build. */
kb_error *kb_module_last_build(kb_module *module, kb_device_build **out);
/* Chooses a device for work that any GPU can do, such as reading a default: normally the module's.
 * If that GPU has no context and the user did not name it, a GPU that has one is preferred. */
kb_error *kb_module_any_device(kb_module *module, kb_device *out);
/* Builds `probe` for the module's own device, and returns the function that the probe names. */
kb_error *kb_overload_from_probe(kb_module *module, kb_probe probe, kb_overload **out);
/* Makes an overload ready to run on `device`. Takes the lock, but only the first time. */
kb_error *kb_overload_prepare(kb_module *module, kb_overload *overload, kb_device device,
                              const kb_prepared **out);
/* As kb_overload_prepare, and also sets the module's `last_device`. */
kb_error *kb_overload_prepare_call(kb_module *module, kb_overload *overload, kb_device device,
                                   const kb_prepared **out);
/* Returns the variable in `build` with the name and size of `like`, or NULL. If several files each
 * have a copy of the variable, `copy` chooses among them, from 0. */
const kb_global *kb_global_find(const kb_device_build *build, const kb_global *like, size_t copy);
kb_error *kb_global_address(const kb_device_build *build, const kb_global *global, void **out);
/* Writes or reads a part of a variable. For a device variable, first waits for the whole device. */
kb_error *kb_global_transfer(const kb_device_build *build, const kb_global *global, size_t offset,
                             size_t size, void *bytes, bool write);

/* The `compile` of a kb_deferred. It takes the module's lock. */
kb_error *kb_compile_deferred(const kb_deferred *deferred, const kb_guest_wanted_kernel *kernels,
                              size_t count);

/* ---- load_image.c, shared_symbols.c, saved_state.c and variable.c. The caller holds the lock. */

/* Loads the build's binary and the libraries that it needs, and sets `build->image`. */
kb_error *kb_device_build_load(kb_module *module, kb_device_build *build);
/* Fails if a late build needs a variable that it cannot share. Call this before loading it. */
kb_error *kb_device_build_check_sharing(kb_module *module, const kb_device_build *build);
/* Makes a late build use the variables of older builds, in place of its own copies. */
kb_error *kb_device_build_share(kb_module *module, const kb_device_build *build);
/* Writes the saved values in `module->restored` to a new build's variables. */
kb_error *kb_device_build_restore(kb_module *module, kb_device_build *build);
/* Repeats the user's assignments so far on a new first build. */
kb_error *kb_replay_assignments(kb_module *module, kb_device_build *build);
/* Fills `build->initial_values`, once. Call this before anything that could change a variable. */
kb_error *kb_record_initial_values(kb_module *module, kb_device_build *build);
/* Call before a function first runs. Records initial values, and sets `is_reachable` in them. */
kb_error *kb_module_note_call(kb_module *module, const kb_device_build *caller,
                              const kb_signature *signature);
/* Fails if `state` has a value for a variable that the first build lacks. */
kb_error *kb_state_check_fits(const kb_state *state, const kb_device_build *first);
/* Reads the variables of the device that ran last, for saving. The result lives in `arena`. */
kb_error *kb_module_read_state(kb_module *module, kb_arena *arena, kb_state *out);

/* ---- find.c, match.c and call.c: functions by name and by spelling. */

/* Finds a signature by name. Namespaces may be left out where that is unambiguous. `title` names
 * the module in an error. */
kb_error *kb_signature_named(const kb_interface *interface, const char *title, const char *name,
                             const kb_signature **out);
/* Fails if `text` is unsafe to paste into a probe, as when it has a ';', a brace or a comment. */
kb_error *kb_check_fragment(const char *text);
/* Splits "f<int, 4>" into "int" and "4". A name with no angle brackets gives an empty list. */
kb_strings kb_template_arguments(kb_arena *arena, const char *name);
/* Returns the template that `instance` was made from, or NULL if that is not known. */
const kb_signature *kb_template_of(const kb_interface *interface, const kb_signature *instance);
/* Returns whether `unbuilt` shares its name with other functions, so a probe must pick one. */
bool kb_is_overloaded(const kb_interface *interface, const kb_signature *unbuilt);
/* Finds an existing instance of the template `declared`, with no compiler. Needs the lock. */
kb_error *kb_match_instance(kb_module *module, const kb_signature *declared,
                            const char *const *arguments, const char *name, kb_overload **out);
/* Finds an existing overload by a qualified `spelling` with template arguments, parameter types or
 * both, such as "ns::f<int>(int *)". Uses no compiler. Needs the lock. */
kb_error *kb_match_spelling(kb_module *module, const kb_function *function, const char *spelling,
                            kb_overload **out);
/* Adds a line with `signature` to an error's text, and a line with `note` unless that is NULL. */
void kb_list_signature(kb_text *text, const kb_signature *signature, const char *note);

/* ---- instance.c, specialize.c and defaults.c. These take the lock if they need it. */

/* Finds or builds an instance. `arguments` has C++ for each template parameter, or NULL to use that
 * parameter's default. */
kb_error *kb_overload_instantiate(kb_module *module, kb_overload *unbuilt,
                                  const char *const *arguments, kb_overload **out);
/* Deduces the template arguments from `frame`, which is bound to `unbuilt`, and gets that instance.
 * Sets *out_numbers_decided if a type was deduced from something other than an array. */
kb_error *kb_overload_deduce(const kb_function *function, kb_overload *unbuilt,
                             const kb_frame *frame, kb_overload **out, bool *out_numbers_decided);
/* Returns the first build's instance with a name such as "f<int>", or NULL. Hold the lock. */
kb_overload *kb_module_built_instance(kb_module *module, const char *full_name);
/* Returns the C++ that specialize() fixed the template parameter `name` to, or NULL. */
const char *kb_fixed_text(const kb_function *function, const char *name);
/* Gets the default value of the parameter at `index`. May compile. */
kb_error *kb_overload_default(kb_module *module, kb_overload *overload, size_t index,
                              kb_value **out);
bool kb_default_is_literal(const kb_param *param);
/* Returns a probe that evaluates a parameter's default. `signature` is a built function; for an
 * instance, the template arguments are read from its name. */
kb_probe kb_default_probe(kb_arena *arena, const kb_interface *interface,
                          const kb_signature *signature, const kb_param *param);
