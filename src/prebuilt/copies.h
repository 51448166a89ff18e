/* Chooses which dependencies of a prebuilt library (the "root") to load from copies in memory.
 *
 * The loader maps a library's file, so overwriting the file would change or crash running code. The
 * loader also identifies a library by name, so it would never load a rebuilt version. Loading from
 * a copy avoids both problems. */
#pragma once

#include "prebuilt/prebuilt.h"
#include "reflect/relink.h"

/* Never copied: the C and C++ runtimes, and other libraries that a process must have only once. */
#define KB_RUNTIME_LIBRARIES                                                                      \
    "ld-linux* libc.so* libm.so* libdl.so* librt.so* libpthread.so* libstdc++.* libgcc_s.* "      \
    "libc++* libgomp* libomp.* libiomp* libtbb* libmkl_* libmpi* libpython* libasan.* libtsan.* " \
    "libubsan.* libtorch* libc10* libtensorflow*"

typedef struct kb_copied_file {
    const kb_shared_file *file;
    kb_hash hash; /* The hash of the file's content. */
    kb_hash key;  /* Hashes the path and content of this file and of every copy that it can call. */
    bool calls_root;
    const char *name; /* The caller sets this to the loader's name for the copy. */
} kb_copied_file;

typedef KB_LIST(kb_copied_file) kb_copied_files;

/* Returns the dependencies to copy, each after its own dependencies. It leaves out those that are
 * installed for the system or for Python, or that other code has loaded. `forced` names a
 * dependency to copy even so, or is NULL. */
kb_copied_files kb_prebuilt_choose_copies(const kb_prebuilt *root, const char *forced);
/* Returns the copy of the dependency called `name`, or NULL if that dependency is not copied. */
kb_copied_file *kb_copy_named(const kb_prebuilt *root, const kb_copied_files *copies,
                              const char *name);
/* Makes the bytes to load for `copy`, changed to depend on the other copies, whose `name`s must be
 * set. `is_loaded[i]` says whether an earlier load has already loaded copy i. */
kb_error *kb_copy_bytes(const kb_prebuilt *root, const kb_copied_files *copies,
                        const bool *is_loaded, const kb_copied_file *copy, kb_bytes *out);
