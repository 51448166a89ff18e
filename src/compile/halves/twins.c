/* Finds the host's twin of each kernel and device variable, and writes the table that pairs them at
 * load: see guest/cuda/device_code.h. */
#include <stdlib.h>

#include "compile/halves/halves.h"
#include "guest/cuda/device_code.h"
#include "guest/table.h"
#include "reflect/demangle.h"

static const char BYTES[] = "kb_guest_device_bytes";

/* Returns, for each section of an object, whether its code calls kb_guest_launch. */
static bool *find_stub_sections(kb_arena *arena, const kb_elf *object)
{
    bool *is_stub = kb_alloc(arena, object->sections.count, sizeof *is_stub);
    KB_EACH (table, object->sections) {
        if (table->info >= object->sections.count ||
            !(object->sections.items[table->info].flags & SHF_EXECINSTR))
            continue;
        for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
            uint32_t target = kb_elf_relocation_at(table, i).symbol;
            is_stub[table->info] |= target < object->symbols.count &&
                                    kb_equal(object->symbols.items[target].name, "kb_guest_launch");
        }
    }
    return is_stub;
}

void kb_piece_list_twins(kb_job *job, kb_piece *piece)
{
    const kb_elf *object = &piece->object;
    const bool *is_stub = find_stub_sections(job->arena, object);
    kb_map variables = {0};
    KB_EACH (decl, piece->decls)
        if (decl->kind == KB_DECL_VARIABLE && (decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT)) &&
            !(decl->flags & KB_DECL_SHARED))
            *kb_map_at(job->arena, &variables, decl->name) = decl;
    KB_EACH (symbol, object->symbols) {
        if (!symbol->section || symbol->section >= object->sections.count) continue;
        /* A name with a dot is only another name for a function that the compiler made. */
        if (symbol->type == STT_FUNC && is_stub[symbol->section] && !strchr(symbol->name, '.'))
            KB_APPEND(job->arena, piece->twins, {symbol, KB_TWIN_KERNEL});
        const kb_decl *decl =
            symbol->type == STT_OBJECT && !kb_starts_with(symbol->name, "_ZZ")
                ? kb_map_get(&variables, kb_demangled_name(job->arena, symbol->name))
                : NULL;
        if (decl && !(decl->flags & KB_DECL_CONSTEXPR))
            KB_APPEND(
                job->arena, piece->twins,
                {symbol, decl->flags & KB_DECL_CONSTANT ? KB_TWIN_CONSTANT : KB_TWIN_VARIABLE});
    }
}

/* Whether an earlier piece has the twin too. The linker keeps only the first copy of a template's.
 */
static bool is_repeated(kb_arena *arena, kb_map *seen, const kb_twin *twin)
{
    return twin->symbol->binding != STB_LOCAL && !kb_set_add(arena, seen, twin->symbol->name);
}

static uint64_t append(kb_text *bytes, const void *data, size_t size)
{
    static const char zeros[16];
    kb_text_add(bytes, zeros, -bytes->size % sizeof zeros);
    kb_text_add(bytes, data, size);
    return bytes->size - size;
}

kb_error *kb_halves_embed(kb_halves *halves)
{
    kb_job *job = halves->job;
    kb_arena *arena = job->arena;
    KB_LIST(kb_guest_image) images = {0};
    KB_LIST(kb_guest_symbol) symbols = {0};
    kb_text rest = kb_text_new(arena);
    kb_map seen = {0};
    kb_text_put(&rest, "."); /* So that no offset is 0. */
    for (const kb_piece *piece = halves->pieces; piece < halves->pieces + halves->count; piece++) {
        if (piece->ptx) {
            /* The emulator's PTX is beside the library, which only says where. */
            const char *mark = kb_format(arena, KB_GUEST_UNIT_MARK "%zu", images.count);
            kb_bytes code = job->target->is_emulated
                                ? (kb_bytes){(const unsigned char *)mark, strlen(mark) + 1}
                                : kb_piece_code(job, piece);
            KB_APPEND(arena, images, {append(&rest, code.data, code.size)});
        }
        KB_EACH (twin, piece->twins) {
            if (is_repeated(arena, &seen, twin)) continue;
            if (!piece->ptx) KB_APPEND(arena, images, {0});
            const char *name = piece->ptx ? twin->name : twin->symbol->name;
            KB_APPEND(arena, symbols,
                      {0, twin->symbol->size, append(&rest, name, strlen(name) + 1),
                       (uint32_t)images.count - 1, twin->kind});
        }
    }
    kb_guest_device_code header = {(uint32_t)images.count, (uint32_t)symbols.count,
                                   (uint64_t)halves->nvrtc->version};
    size_t start = kb_round_up(sizeof header + images.count * sizeof *images.items +
                                   symbols.count * sizeof *symbols.items,
                               16);
    kb_text bytes = kb_text_new(arena);
    kb_text_add(&bytes, &header, sizeof header);
    KB_EACH (image, images) {
        image->code += image->code ? start : 0;
        kb_text_add(&bytes, image, sizeof *image);
    }
    KB_EACH (symbol, symbols) {
        symbol->name += start;
        kb_text_add(&bytes, symbol, sizeof *symbol);
    }
    append(&bytes, rest.data, rest.size);

    const char *path;
    KB_TRY(kb_job_path(job, "kb_device.bin", &path));
    KB_TRY(kb_os_write(path, bytes.data, bytes.size));
    kb_add_argument(job, &halves->build.linked, "kb_device.s");
    return kb_job_write(
        job, "kb_device.s",
        kb_format(arena,
                  ".data\n.balign 16\n.globl %s\n.hidden %s\n%s:\n.incbin \"kb_device.bin\"\n"
                  ".section .note.GNU-stack,\"\",%%progbits\n",
                  BYTES, BYTES, BYTES));
}

static int by_address(const void *left, const void *right)
{
    int64_t a = ((const kb_guest_symbol *)left)->host, b = ((const kb_guest_symbol *)right)->host;
    return (a > b) - (a < b);
}

typedef struct namesakes { /* The library's symbols of one name, in the order of their objects. */
    KB_LIST(const kb_elf_symbol *) symbols;
    size_t locals_passed;
} namesakes;

/* Returns the library's symbol for an object's, or NULL. Call it for each object's symbols in turn.
 * A library lists its local symbols first, and so a global one is the last of its name. */
static const kb_elf_symbol *take_linked(const kb_map *by_name, const kb_elf_symbol *symbol)
{
    namesakes *all = symbol->section ? kb_map_get(by_name, symbol->name) : NULL;
    if (!all) return NULL;
    size_t index = symbol->binding == STB_LOCAL ? all->locals_passed++ : all->symbols.count - 1;
    return index < all->symbols.count ? all->symbols.items[index] : NULL;
}

kb_error *kb_halves_place_twins(kb_halves *halves)
{
    kb_arena *arena = halves->job->arena;
    const kb_elf *library = &halves->build.library;
    kb_map by_name = {0}, seen = {0};
    KB_EACH (symbol, library->symbols) {
        if (!symbol->section) continue;
        namesakes **all = (namesakes **)kb_map_at(arena, &by_name, symbol->name);
        if (!*all) *all = KB_NEW(arena, namesakes);
        KB_APPEND(arena, (*all)->symbols, symbol);
    }
    const kb_elf_symbol *start = kb_elf_symbol_named(library, BYTES);
    const kb_elf_section *data = start ? kb_elf_section_at(library, start->value) : NULL;
    if (!data) return KB_NEEDS_NVCC("a link that leaves out symbols");
    kb_guest_device_code *header = (void *)(data->bytes.data + (start->value - data->address));
    kb_guest_symbol *symbols = (void *)((kb_guest_image *)(header + 1) + header->image_count),
                    *next = symbols;
    for (const kb_piece *piece = halves->pieces; piece < halves->pieces + halves->count; piece++) {
        const kb_twin *twin = piece->twins.items,
                      *end = piece->twins.count ? twin + piece->twins.count : twin;
        KB_EACH (symbol, piece->object.symbols) {
            const kb_elf_symbol *linked = take_linked(&by_name, symbol);
            if (twin == end || twin->symbol != symbol) continue;
            if (is_repeated(arena, &seen, twin++)) continue;
            if (!linked) return KB_NEEDS_NVCC("a link that leaves out %s", symbol->name);
            next++->host = (int64_t)(linked->value - start->value);
        }
    }
    qsort(symbols, header->symbol_count, sizeof *symbols, by_address);
    return NULL;
}
