/* What the source's text says of its variables, where neither symbols nor debug information do. */
#pragma once

#include "compile/job.h"
#include "source/edits.h"

/* A name for a variable's symbol that is the same in every build, by any of the compilers. `unit`
 * tells apart those with internal linkage. */
const char *kb_lasting_name(const kb_job *job, size_t unit, bool is_internal, const char *symbol);

/* Whether the source's own files have the last part of the symbol's name. */
bool kb_source_mentions(const kb_job *job, const char *symbol);
/* Whether the symbol is that of a function's constant static. In doubt, it is not. */
bool kb_is_constant_static(const kb_job *job, const char *symbol);
/* Whether the source declares it thread_local. On the CPU, shared memory is per thread too. */
bool kb_is_thread_local(const kb_job *job, const char *symbol);
/* Whether the source's code may change the variable of that name. */
bool kb_may_be_assigned(const kb_job *job, const char *name);

/* The unqualified names of the kernels and host functions whose addresses the source compares. */
kb_strings kb_compared_functions(const kb_job *job);

/* Marks the statics in a function's body as used. Else an optimiser that sees one only read, or
 * only written, drops it, though a late build may do the other. */
void kb_keep_statics(const kb_job *job, const kb_decl *function, kb_edits *edits);
/* Whether a template's instances would have statics or variables of their own. */
bool kb_templates_have_state(const kb_job *job);
/* Whether it defines a device variable that no file declares extern, and so no other file shares.
 */
bool kb_is_files_own_variable(const kb_job *job, const kb_decl *decl);
