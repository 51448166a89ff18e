/* The build for a library that was built elsewhere: its interface, and the code that calls it.
 *
 * A function's types come from the first of three witnesses that knows them: the library's DWARF,
 * the user's headers, and its mangled name. */
#pragma once

#include "compile/host/host_code.h"
#include "compile/signatures.h"
#include "prebuilt/prebuilt.h"
#include "reflect/demangle.h"
#include "reflect/describe.h"

typedef struct kb_export { /* A function of the library. */
    const kb_elf_symbol *symbol;
    kb_demangled name;
    bool is_kernel;
    bool is_hidden; /* It turned out to be a method, or a __device__ function's stub. */
    kb_signature described, declared; /* By DWARF and by a header; else they have no result. */
    const kb_decl *decl;              /* Also that of an instance's template. */
    struct kb_export *namesake;
} kb_export;

typedef struct kb_survey {
    kb_arena *arena;
    const kb_prebuilt *library;
    kb_joiner joiner;
    kb_map device_symbols;
    KB_LIST(kb_export *) exports;
    kb_map by_symbol, by_name;
    const char *no_dwarf; /* Why a function may have none, as a clause. */
    bool has_cxx_types;
} kb_survey;

/* Sets `described`, and lists the variables. DWARF that cannot be read is as good as none. */
void kb_survey_dwarf(kb_survey *survey);
/* Sets `declared` and `decl`, and lists the headers' types. Fails if they contradict a symbol. */
kb_error *kb_survey_headers(kb_survey *survey, kb_host_build *build);

/* Part of that: reads the declarations into `build`. In `out`, a pointer of this name and a
 * declaration's index points to each function that the library may export. */
#define KB_DECLARED_POINTER "__kb_declared_"
kb_error *kb_survey_compile(const kb_survey *survey, kb_host_build *build, kb_elf *out,
                            bool *out_has_stand_ins);

KB_COLD kb_error *kb_survey_disagreement(const kb_survey *survey, const kb_decl *decl,
                                         const char *declared, const char *found);
