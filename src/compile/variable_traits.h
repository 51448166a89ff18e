/* Facts about variables that symbols and DWARF lack, read from the source's text. */
#pragma once

#include "compile/job.h"
#include "source/edits.h"

/* Returns a name for a variable's symbol that is the same in every build, with any compiler. `unit`
 * tells apart variables with internal linkage. Saved modules store this name: never change it. */
const char *kb_stable_name(const kb_job *job, size_t unit, bool is_internal, const char *symbol);

/* Whether the symbol's unqualified name occurs anywhere in the user's files. */
bool kb_source_mentions(const kb_job *job, const char *symbol);
/* Whether the symbol is a const static variable of a function. False if that is uncertain. */
bool kb_is_constant_static(const kb_job *job, const char *symbol);
/* Whether a device half's symbol is a constant of the host's. NVRTC gives those storage. */
bool kb_is_host_constant(const kb_job *job, const char *symbol);
/* Whether the source itself says thread_local. On the CPU, __shared__ variables are TLS too. */
bool kb_is_thread_local(const kb_job *job, const char *symbol);
/* Whether the source's code may change the variable of that name. */
bool kb_may_be_assigned(const kb_job *job, const char *name);

/* The unqualified names of the kernels and host functions whose addresses the source compares. */
kb_strings kb_compared_functions(const kb_job *job);

/* Adds edits that mark a function's mutable statics, except __shared__ ones, as used. An optimiser
 * would drop a static that is only read or only written, although a late build may do both. */
void kb_keep_statics(const kb_job *job, const kb_decl *function, kb_edits *edits);
/* Whether the source has a mutable variable template, or a template with a mutable static. */
bool kb_templates_have_state(const kb_job *job);
/* Whether `decl` is a global device variable that no file declares extern, so it can be static. */
bool kb_is_files_own_variable(const kb_job *job, const kb_decl *decl);
