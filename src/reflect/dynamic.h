/* Reads a shared library's dynamic section: its dependencies, search paths and symbol versions. */
#pragma once

#include "reflect/elf.h"

typedef struct kb_needed_version { /* Such as GLIBC_2.34 of libc.so.6. */
    const char *library, *name;
} kb_needed_version;

typedef struct kb_dynamic { /* An absent string is NULL. */
    kb_strings needed;
    const char *soname, *rpath, *runpath;
    KB_LIST(kb_needed_version) needed_versions;
    kb_strings versions; /* The symbol versions that the library defines. */
} kb_dynamic;

kb_dynamic kb_dynamic_of(kb_arena *arena, const kb_elf *elf);
/* Whether a dynamic symbol is an old version, kept only for programs that were linked to it. */
bool kb_is_superseded(const kb_elf *elf, const kb_elf_symbol *symbol);
