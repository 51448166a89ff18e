/* Compiles a source that was written for a framework against kernbind's stand-ins for that
 * framework's headers, in src/guest. If they cannot compile it, the installed headers are used. */
#pragma once

#include "compile/host/host_code.h"

static inline bool kb_is_framework_header(const char *header)
{
    return kb_name_in(
        header,
        "torch/* ATen/* c10/* THC/* pybind11/* Python.h tensorflow/* third_party/* unsupported/*");
}

static inline bool kb_is_pytorch_library(const char *name)
{
    return kb_name_in(kb_file_name(name), "c10* torch* libc10* libtorch*");
}

/* Returns the folders for a framework's real header: the user's if one has it, then the installed.
 */
kb_strings kb_framework_folders(kb_job *job, const char *header);

bool kb_stand_ins_suit(kb_job *job); /* Whether this attempt should use the stand-ins. */
/* Adds the stand-ins to the include path, with a forwarder for each header in the source. */
kb_error *kb_stand_ins_provide(kb_host_build *build);
/* If `decl` may be a tensor function, adds an edit that makes it callable by its C++ name. */
void kb_stand_ins_export(kb_job *job, const kb_decl *decl, kb_edits *edits);
/* Adds a signature with no code for each name that the source's m.def and REGISTER_OP spell out, so
 * that a module which is only inspected shows them. Loading replaces these with the real ones. If
 * the stand-ins did not compile the source, an op's signature stays, and says so. */
void kb_stand_ins_list_names(kb_host_build *build);
/* Prepares the job for another attempt after `err`, and returns whether one could succeed. */
bool kb_stand_ins_try_another_way(kb_job *job, const kb_error *err);
