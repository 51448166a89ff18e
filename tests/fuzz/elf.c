/* The input is read as a compiler's object, and then as a prebuilt library. */
#include "compile/job.h"
#include "fuzz.h"
#include "reflect/import_graph.h"
#include "reflect/relink.h"

static void use_as_object(kb_arena *arena, const kb_elf *elf)
{
    kb_interface interface = {0};
    kb_import_graph *reach = kb_import_graph_create(arena, elf, 1, &interface);
    kb_indices imports = kb_import_graph_constructors(reach);
    KB_EACH (index, imports) CHECK(*index < interface.imports.count);
    if (!elf->symbols.count) return;
    const kb_elf_symbol *last = &elf->symbols.items[elf->symbols.count - 1];
    kb_import_graph_search(reach, &(kb_signature){.symbol = last->name});
    kb_elf_pointer_at(elf, last->value);
    kb_map names = {0};
    *kb_map_at(arena, &names, last->name) = "renamed";
    CHECK(kb_elf_renamed(arena, elf, &names).size >= elf->file.size);
}

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    kb_relinking how = {.origin = "/origin"};
    *kb_map_at(arena, &how.names, "libc.so.6") = "renamed";
    *kb_map_at(arena, &how.versions, "GLIBC_2.2.5") = "renamed";
    kb_relinked(arena, input, &how);
    KB_APPEND(arena, how.added, "added");
    kb_relinked(arena, input, &how);

    kb_elf elf;
    KB_TRY(kb_elf_parse(arena, input, &elf));
    use_as_object(arena, &elf);

    /* Filled in by hand, so that the other files that the library names are not searched for. */
    kb_prebuilt library = {arena, .file = {"lib.so", "lib.so"}, .debug = elf};
    KB_TRY(kb_shared_file_parse(arena, input, &library.file));
    kb_prebuilt_find_cuda(&library);
    kb_prebuilt_runtime_function(&library, "cudaGetLastError");
    kb_job job = {arena, &(kb_program){.prebuilt = &library}, &(kb_target){.is_inspected = true}};
    KB_TRY(kb_build_for_prebuilt(&job));
    KB_EACH (signature, job.binary.interface.signatures) use_signature(arena, signature);
    return NULL;
}
