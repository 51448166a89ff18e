/* Which of a library's needs are loaded from copies in memory, and what those copies hold.
 *
 * The loader maps a file, so writing over it would change or crash the code that is running. And it
 * knows a library by its name, so it would never load a rebuilt one. A copy has neither fault. */
#pragma once

#include "prebuilt/prebuilt.h"
#include "reflect/relink.h"

/* The libraries that every C++ program has, and those that serve a whole process. */
#define KB_RUNTIME_LIBRARIES                                                                      \
    "ld-linux* libc.so* libm.so* libdl.so* librt.so* libpthread.so* libstdc++.* libgcc_s.* "      \
    "libc++* libgomp* libomp.* libiomp* libtbb* libmkl_* libmpi* libpython* libasan.* libtsan.* " \
    "libubsan.* libtorch* libc10* libtensorflow*"

typedef struct kb_copied_file {
    const kb_shared_file *file;
    kb_hash hash; /* Of its content. */
    kb_hash key;  /* Of its path and content, and of those of every copy that it can call. */
    bool calls_root;
    const char *name; /* The caller sets this to the loader's name for the copy. */
} kb_copied_file;

typedef KB_LIST(kb_copied_file) kb_copied_files;

/* The needs that are the user's own, each after those that it needs: all that are not installed
 * for the system or for Python, and that no other code has loaded. `forced` is the name of one
 * more, or NULL. */
kb_copied_files kb_prebuilt_choose_copies(const kb_prebuilt *root, const char *forced);
/* The copy of the library that the loader would find under that name; or NULL. */
kb_copied_file *kb_copy_named(const kb_prebuilt *root, const kb_copied_files *copies,
                              const char *name);
/* The bytes to load for one of them, once all have names. `is_loaded` says, for each, whether an
 * earlier load has made it. */
kb_error *kb_copy_bytes(const kb_prebuilt *root, const kb_copied_files *copies,
                        const bool *is_loaded, const kb_copied_file *copy, kb_bytes *out);
