/* What a shared library tells the loader. */
#pragma once

#include "reflect/elf.h"

typedef struct kb_needed_version { /* Such as GLIBC_2.34 of libc.so.6. */
    const char *library, *name;
} kb_needed_version;

typedef struct kb_dynamic { /* Absent text is NULL. */
    kb_strings needed;
    const char *soname, *rpath, *runpath;
    KB_LIST(kb_needed_version) needed_versions;
    kb_strings versions; /* Those that it defines. */
} kb_dynamic;

kb_dynamic kb_dynamic_of(kb_arena *arena, const kb_elf *elf);
/* Whether one of the dynamic symbols is kept only for programs linked against an older version. */
bool kb_is_superseded(const kb_elf *elf, const kb_elf_symbol *symbol);
