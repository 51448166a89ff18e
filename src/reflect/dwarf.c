#include "reflect/dwarf.h"

#include "base/inflate.h"

enum {
    AT_LOCATION = 0x02,
    AT_NAME = 0x03,
    AT_BYTE_SIZE = 0x0b,
    AT_BIT_OFFSET = 0x0c,
    AT_BIT_SIZE = 0x0d,
    AT_STMT_LIST = 0x10,
    AT_LOW_PC = 0x11,
    AT_HIGH_PC = 0x12,
    AT_LANGUAGE = 0x13,
    AT_CONST_VALUE = 0x1c,
    AT_PROTOTYPED = 0x27,
    AT_UPPER_BOUND = 0x2f,
    AT_ABSTRACT_ORIGIN = 0x31,
    AT_ARTIFICIAL = 0x34,
    AT_CALLING_CONVENTION = 0x36,
    AT_COUNT = 0x37,
    AT_MEMBER_LOCATION = 0x38,
    AT_DECL_LINE = 0x3b,
    AT_DECLARATION = 0x3c,
    AT_ENCODING = 0x3e,
    AT_EXTERNAL = 0x3f,
    AT_SPECIFICATION = 0x47,
    AT_TYPE = 0x49,
    AT_VIRTUALITY = 0x4c,
    AT_RANGES = 0x55,
    AT_CALL_COLUMN = 0x57,
    AT_CALL_FILE = 0x58,
    AT_CALL_LINE = 0x59,
    AT_DATA_BIT_OFFSET = 0x6b,
    AT_ENUM_CLASS = 0x6d,
    AT_LINKAGE_NAME = 0x6e,
    AT_STR_OFFSETS_BASE = 0x72,
    AT_ADDR_BASE = 0x73,
    AT_ALIGNMENT = 0x88,
    AT_EXPORT_SYMBOLS = 0x89,
    AT_DELETED = 0x8a,
    AT_DEFAULTED = 0x8b,
    AT_MIPS_LINKAGE_NAME = 0x2007,
    AT_GNU_VECTOR = 0x2107
};

enum { OP_ADDR = 0x03, OP_PLUS_UCONST = 0x23, OP_ADDRX = 0xa1 };
enum { FORM_INDIRECT = 0x16, FORM_IMPLICIT_CONST = 0x21 };

/* For each attribute format (DW_FORM_*): its size in bytes or its encoding, and what it means. */
enum { ULEB = 17, SLEB, INLINE_STRING, PRESENT, REFERENCE_WIDTH };
enum {
    UNKNOWN,
    NUMBER,
    BLOCK,
    UNIT_REFERENCE,
    STRING,
    LINE_STRING,
    STRING_INDEX,
    ADDRESS_INDEX,
    IGNORED
};

static const struct {
    uint8_t storage, meaning;
} forms[] = {
    [0x01] = {8, NUMBER},               /* addr */
    [0x03] = {2, BLOCK},                /* block2 */
    [0x04] = {4, BLOCK},                /* block4 */
    [0x05] = {2, NUMBER},               /* data2 */
    [0x06] = {4, NUMBER},               /* data4 */
    [0x07] = {8, NUMBER},               /* data8 */
    [0x08] = {INLINE_STRING, IGNORED},  /* string */
    [0x09] = {ULEB, BLOCK},             /* block */
    [0x0a] = {1, BLOCK},                /* block1 */
    [0x0b] = {1, NUMBER},               /* data1 */
    [0x0c] = {1, NUMBER},               /* flag */
    [0x0d] = {SLEB, NUMBER},            /* sdata */
    [0x0e] = {4, STRING},               /* strp */
    [0x0f] = {ULEB, NUMBER},            /* udata */
    [0x10] = {REFERENCE_WIDTH, NUMBER}, /* ref_addr */
    [0x11] = {1, UNIT_REFERENCE},       /* ref1 */
    [0x12] = {2, UNIT_REFERENCE},       /* ref2 */
    [0x13] = {4, UNIT_REFERENCE},       /* ref4 */
    [0x14] = {8, UNIT_REFERENCE},       /* ref8 */
    [0x15] = {ULEB, UNIT_REFERENCE},    /* ref_udata */
    [0x17] = {4, NUMBER},               /* sec_offset */
    [0x18] = {ULEB, BLOCK},             /* exprloc */
    [0x19] = {PRESENT, NUMBER},         /* flag_present */
    [0x1a] = {ULEB, STRING_INDEX},      /* strx */
    [0x1b] = {ULEB, ADDRESS_INDEX},     /* addrx */
    [0x1e] = {16, IGNORED},             /* data16 */
    [0x1f] = {4, LINE_STRING},          /* line_strp */
    [0x22] = {ULEB, IGNORED},           /* loclistx */
    [0x23] = {ULEB, IGNORED},           /* rnglistx */
    [0x25] = {1, STRING_INDEX},         /* strx1 */
    [0x26] = {2, STRING_INDEX},         /* strx2 */
    [0x27] = {3, STRING_INDEX},         /* strx3 */
    [0x28] = {4, STRING_INDEX},         /* strx4 */
    [0x29] = {1, ADDRESS_INDEX},        /* addrx1 */
    [0x2a] = {2, ADDRESS_INDEX},        /* addrx2 */
    [0x2b] = {3, ADDRESS_INDEX},        /* addrx3 */
    [0x2c] = {4, ADDRESS_INDEX},        /* addrx4 */
};

typedef struct attribute_spec {
    uint64_t name, form, constant;
} attribute_spec;

typedef struct abbreviation {
    uint64_t code, tag;
    bool has_children;
    KB_LIST(attribute_spec) attributes;
} abbreviation;

typedef struct unit {
    const kb_dwarf_sections *sections;
    kb_reader reader;
    size_t start;
    uint64_t version, strings_base, addresses_base;
    KB_LIST(abbreviation) abbreviations;
} unit;

typedef struct attribute {
    uint64_t number;
    const char *string;
    kb_bytes block;
} attribute;

static kb_error *damaged(const char *what)
{
    return kb_errorf(KB_ERR_COMPILE, "the debug information cannot be read (%s)", what);
}

static kb_error *parse_abbreviations(kb_arena *arena, unit *u, uint64_t offset)
{
    kb_reader reader = kb_reader_at(u->sections->abbrev, offset);
    for (uint64_t code; (code = kb_read_leb128(&reader, false));) {
        abbreviation *entry = KB_PUSH(arena, u->abbreviations);
        entry->code = code;
        entry->tag = kb_read_leb128(&reader, false);
        entry->has_children = kb_read_uint(&reader, 1);
        for (;;) {
            attribute_spec spec = {.name = kb_read_leb128(&reader, false)};
            spec.form = kb_read_leb128(&reader, false);
            if (!spec.name && !spec.form) break;
            if (spec.form == FORM_IMPLICIT_CONST) spec.constant = kb_read_leb128(&reader, true);
            KB_APPEND(arena, entry->attributes, spec);
        }
    }
    return reader.failed ? damaged("the abbreviations are cut short") : NULL;
}

static const abbreviation *find_abbreviation(const unit *u, uint64_t code)
{
    if (code <= u->abbreviations.count && u->abbreviations.items[code - 1].code == code)
        return &u->abbreviations.items[code - 1];
    KB_EACH (entry, u->abbreviations)
        if (entry->code == code) return entry;
    return NULL;
}

static uint64_t table_entry(kb_bytes table, uint64_t base, uint64_t index, size_t width)
{
    return kb_number_at(table, base + index * width, width);
}

static bool read_attribute(unit *u, const attribute_spec *spec, attribute *out)
{
    kb_reader *reader = &u->reader;
    uint64_t form = spec->form == FORM_INDIRECT ? kb_read_leb128(reader, false) : spec->form;
    *out = (attribute){.number = spec->constant};
    if (form == FORM_IMPLICIT_CONST) return true;
    if (form >= KB_COUNT(forms) || forms[form].meaning == UNKNOWN) return false;
    switch (forms[form].storage) {
    case ULEB:
    case SLEB: out->number = kb_read_leb128(reader, forms[form].storage == SLEB); break;
    case INLINE_STRING: out->string = kb_read_string(reader); break;
    case PRESENT: out->number = 1; break;
    case REFERENCE_WIDTH: out->number = kb_read_uint(reader, u->version == 2 ? 8 : 4); break;
    case 16: kb_read_bytes(reader, 16); break;
    default: out->number = kb_read_uint(reader, forms[form].storage);
    }
    const kb_dwarf_sections *sections = u->sections;
    switch (forms[form].meaning) {
    case BLOCK:
        out->block = kb_read_bytes(reader, out->number);
        out->number = 0;
        break;
    case UNIT_REFERENCE: out->number += u->start; break;
    case STRING: out->string = kb_string_at(sections->str, out->number); break;
    case LINE_STRING: out->string = kb_string_at(sections->line_str, out->number); break;
    case STRING_INDEX:
        out->string = kb_string_at(
            sections->str, table_entry(sections->str_offsets, u->strings_base, out->number, 4));
        break;
    case ADDRESS_INDEX:
        out->number = table_entry(sections->addr, u->addresses_base, out->number, 8);
        break;
    default: break;
    }
    return true;
}

/* Returns the address or offset that is all that a DWARF expression holds; else 0. */
static uint64_t simple_expression(const unit *u, kb_bytes block)
{
    kb_reader reader = kb_reader_at(block, 0);
    uint64_t op = kb_read_uint(&reader, 1);
    uint64_t operand = op == OP_ADDR ? kb_read_uint(&reader, 8) : kb_read_leb128(&reader, false);
    if (reader.failed || reader.at != block.size) return 0;
    if (op == OP_ADDRX) return table_entry(u->sections->addr, u->addresses_base, operand, 8);
    return op == OP_ADDR || op == OP_PLUS_UCONST ? operand : 0;
}

static void set_flag(kb_die *die, unsigned flag, bool on)
{
    if (on) die->flags |= (uint8_t)flag;
}

/* Stores an attribute in `die`. References are offsets until resolve() turns them into indices. */
static void apply(unit *u, kb_die *die, uint64_t name, const attribute *a)
{
    switch (name) {
    case AT_NAME: die->name = a->string; break;
    case AT_LINKAGE_NAME:
    case AT_MIPS_LINKAGE_NAME: die->symbol = a->string; break;
    case AT_LOW_PC: die->address = a->number; break;
    case AT_LOCATION: die->address = simple_expression(u, a->block); break;
    case AT_HIGH_PC:
    case AT_BYTE_SIZE: die->size = a->number; break;
    case AT_BIT_SIZE: die->bit_size = (uint32_t)a->number; break;
    case AT_BIT_OFFSET:
    case AT_DATA_BIT_OFFSET:
        die->bit_offset = (int64_t)a->number;
        set_flag(die, KB_DIE_BITS_FROM_TOP, name == AT_BIT_OFFSET);
        break;
    case AT_STMT_LIST:
    case AT_ENUM_CLASS:
    case AT_EXPORT_SYMBOLS:
    case AT_CONST_VALUE:
    case AT_COUNT: die->value = (int64_t)a->number; break;
    case AT_UPPER_BOUND: die->value = (int64_t)(a->number + 1); break;
    case AT_MEMBER_LOCATION:
        die->value = (int64_t)(a->block.size ? simple_expression(u, a->block) : a->number);
        break;
    case AT_TYPE: die->type = (uint32_t)a->number; break;
    case AT_ABSTRACT_ORIGIN: die->origin = (uint32_t)a->number; break;
    case AT_SPECIFICATION: die->specification = (uint32_t)a->number; break;
    case AT_RANGES: die->ranges = (uint32_t)a->number + 1; break;
    case AT_CALL_FILE: die->file = (uint32_t)a->number; break;
    case AT_CALL_COLUMN: die->column = (uint32_t)a->number; break;
    case AT_CALL_LINE:
    case AT_DECL_LINE: die->line = (uint32_t)a->number; break;
    case AT_ALIGNMENT: die->alignment = (uint32_t)a->number; break;
    case AT_LANGUAGE:
    case AT_CALLING_CONVENTION:
    case AT_GNU_VECTOR:
    case AT_ENCODING: die->encoding = a->number <= UINT8_MAX ? (uint8_t)a->number : 0; break;
    case AT_EXTERNAL: set_flag(die, KB_DIE_EXTERNAL, a->number); break;
    case AT_PROTOTYPED: set_flag(die, KB_DIE_PROTOTYPED, a->number); break;
    case AT_DECLARATION: set_flag(die, KB_DIE_DECLARATION, a->number); break;
    case AT_ARTIFICIAL: set_flag(die, KB_DIE_ARTIFICIAL, a->number); break;
    case AT_DEFAULTED: set_flag(die, KB_DIE_DEFAULTED, a->number == 1); break;
    case AT_DELETED: set_flag(die, KB_DIE_DELETED, a->number); break;
    case AT_VIRTUALITY: set_flag(die, KB_DIE_VIRTUAL, a->number); break;
    case AT_STR_OFFSETS_BASE: u->strings_base = a->number; break;
    case AT_ADDR_BASE: u->addresses_base = a->number; break;
    default: break;
    }
}

static kb_error *parse_entries(kb_arena *arena, unit *u, kb_dwarf *dwarf)
{
    uint32_t parent = 0, previous = 0;
    while (u->reader.at < u->reader.bytes.size) {
        kb_die die = {.offset = (uint32_t)u->reader.at, .parent = parent};
        uint64_t code = kb_read_leb128(&u->reader, false);
        if (u->reader.failed) break;
        if (!code) {
            previous = parent;
            parent = dwarf->dies.items[parent].parent;
            continue;
        }
        const abbreviation *entry = find_abbreviation(u, code);
        if (!entry) return damaged("an unknown abbreviation");
        die.tag = (uint16_t)entry->tag;
        KB_EACH (spec, entry->attributes) {
            attribute value;
            if (!read_attribute(u, spec, &value))
                return damaged("an unknown form, as from -fdebug-types-section or dwz");
            apply(u, &die, spec->name, &value);
        }
        uint32_t index = (uint32_t)dwarf->dies.count;
        KB_APPEND(arena, dwarf->dies, die);
        if (previous)
            dwarf->dies.items[previous].next = index;
        else if (parent)
            dwarf->dies.items[parent].child = index;
        previous = entry->has_children ? 0 : index;
        if (entry->has_children) parent = index;
    }
    return u->reader.failed ? damaged("a unit is cut short") : NULL;
}

static bool resolve(const kb_dwarf *dwarf, uint32_t *reference)
{
    if (!*reference) return true;
    size_t low = 0, high = dwarf->dies.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(dwarf->dies.items[middle].offset <= *reference ? &low : &high) = middle;
    }
    bool found = dwarf->dies.items[low].offset == *reference;
    *reference = (uint32_t)low;
    return found;
}

kb_error *kb_dwarf_parse(kb_arena *arena, const kb_dwarf_sections *sections, kb_dwarf *out)
{
    *out = (kb_dwarf){0};
    KB_APPEND(arena, out->dies, {0});
    if (sections->info.size > UINT32_MAX) return damaged("it is over 4 GiB");
    for (kb_reader whole = kb_reader_at(sections->info, 0); whole.at < whole.bytes.size;) {
        unit u = {.sections = sections, .start = whole.at};
        uint64_t size = kb_read_uint(&whole, 4);
        if (size == UINT32_MAX) return damaged("it is from -gdwarf64");
        kb_read_bytes(&whole, size);
        if (whole.failed) return damaged("a unit is cut short");
        u.reader = kb_reader_at((kb_bytes){whole.bytes.data, whole.at}, u.start + 4);
        u.version = kb_read_uint(&u.reader, 2);
        if (u.version < 2 || u.version > 5) return damaged("its version is not 2 to 5");
        if (u.version == 5 && kb_read_uint(&u.reader, 1) != 1)
            return damaged("it is from -gsplit-dwarf, -fdebug-types-section or dwz");
        uint64_t address_size = u.version == 5 ? kb_read_uint(&u.reader, 1) : 0;
        KB_TRY(parse_abbreviations(arena, &u, kb_read_uint(&u.reader, 4)));
        if (u.version < 5) address_size = kb_read_uint(&u.reader, 1);
        if (address_size != 8) return damaged("its addresses are not 64-bit");
        KB_TRY(parse_entries(arena, &u, out));
    }
    KB_EACH (die, out->dies)
        if (!resolve(out, &die->type) || !resolve(out, &die->origin) ||
            !resolve(out, &die->specification))
            return damaged("a reference points to no entry");
    return NULL;
}

static kb_error *decompress(kb_arena *arena, kb_bytes *bytes)
{
    enum { ZLIB = 1, HEADER_SIZE = 24 };
    if (kb_number_at(*bytes, 0, 4) != ZLIB)
        return damaged("zstd compressed it; objcopy --decompress-debug-sections undoes that");
    kb_reader reader = kb_reader_at(*bytes, HEADER_SIZE);
    kb_bytes stream = kb_read_bytes(&reader, bytes->size - reader.at);
    kb_error *err = kb_inflate(arena, stream, kb_number_at(*bytes, 8, 8), bytes);
    return err ? kb_error_prefix(err, "its debug information does not decompress: ") : NULL;
}

kb_error *kb_dwarf_sections_of(kb_arena *arena, const kb_elf *elf, kb_dwarf_sections *out)
{
    const struct {
        const char *name;
        kb_bytes *bytes;
    } wanted[] = {{".debug_info", &out->info},
                  {".debug_abbrev", &out->abbrev},
                  {".debug_str", &out->str},
                  {".debug_line_str", &out->line_str},
                  {".debug_str_offsets", &out->str_offsets},
                  {".debug_addr", &out->addr},
                  {".debug_line", &out->line},
                  {".debug_ranges", &out->ranges}};
    for (size_t i = 0; i < KB_COUNT(wanted); i++) {
        const kb_elf_section *section = kb_elf_section_named(elf, wanted[i].name);
        *wanted[i].bytes = section ? section->bytes : (kb_bytes){0};
        if (section && (section->flags & SHF_COMPRESSED))
            KB_TRY(decompress(arena, wanted[i].bytes));
    }
    if (kb_elf_section_named(elf, ".zdebug_info"))
        return damaged("it is from -gz=zlib-gnu; objcopy --decompress-debug-sections undoes that");
    return NULL;
}
