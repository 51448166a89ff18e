/* The readers of sources, PTX, ELF, DWARF and binaries: on good input and on truncated input. */
#include "base/os.h"
#include "check.h"
#include "compile/build.h"
#include "reflect/describe.h"
#include "reflect/ptx.h"
#include "source/declarations.h"
#include "source/tokenize.h"

static kb_arena arena;
static const char *sources;

static kb_decls scan(kb_arena *in, const char *text, size_t size)
{
    kb_snapshot *snapshot = KB_NEW(in, kb_snapshot);
    OK(kb_snapshot_add_text(in, snapshot, (kb_bytes){(const unsigned char *)text, size}));
    kb_file_tokens stream = kb_tokenize_file(in, snapshot, 0);
    kb_decls decls = {0};
    kb_declarations_scan(in, &stream.tokens, &decls);
    return decls;
}

static void test_declarations(void)
{
    static const char text[] =
        "namespace a::b { struct S { int x = 1; void method() {} };\n"
        "void S::other() {} bool operator<(S, S) { return R\"x(})x\"; }\n"
        "#if A\n int twin(int) {\n#else\n int twin(long) {\n#endif\n }\n"
        "template <class T, int N = (1 > 2)> __launch_bounds__(1'024) __global__ void\n"
        "k(const T *__restrict__ x, Map<int, T> m = {1, 2}, float (*rows)[N], unsigned) {} }\n"
        "__constant__ float w[2] = {1, 2}, z;";
    kb_decls decls = scan(&arena, text, sizeof text - 1);
    kb_text names = kb_text_new(&arena);
    KB_EACH (decl, decls) kb_text_printf(&names, "%s ", decl->name);
    CHECK(kb_equal(names.data, "a::b::S a::b::twin a::b::k w z "));
    const kb_decl *k = &decls.items[2];
    CHECK(decls.items[0].flags & KB_DECL_INITIALIZES && decls.items[4].flags & KB_DECL_CONSTANT);
    CHECK(k->flags == (KB_DECL_GLOBAL | KB_DECL_TEMPLATE | KB_DECL_DEFINED) &&
          k->name_token->line == 10);
    CHECK(k->template_params.count == 2 &&
          kb_equal(k->template_params.items[1].default_text, "(1 > 2)"));
    const kb_decl_param *p = k->params.items;
    CHECK(k->params.count == 4 && kb_equal(p[0].bare_type, "T*") &&
          kb_equal(p[1].default_text, "{1, 2}"));
    CHECK(kb_equal(p[2].name, "rows") && kb_equal(p[3].name, ""));
}

static void test_declarations_keep_to_their_statements(void)
{
    static const char text[] = "struct S {} END template <class T> void f() {}\n"
                               "int g < 1; h > (x) {}";
    kb_decls decls = scan(&arena, text, sizeof text - 1);
    CHECK(decls.count == 2 && decls.items[0].last && kb_token_is(decls.items[0].last, "}"));
}

typedef struct cut {
    kb_arena arena;
    kb_bytes bytes;
} cut;

static void with_cut(kb_error *(*body)(void *context), const unsigned char *data, size_t size)
{
    cut c = {.bytes = {data, size}};
    OK(kb_arena_run(&c.arena, body, &c));
    kb_arena_free(&c.arena);
}

static kb_error *scan_cut(void *context)
{
    cut *c = context;
    kb_decls decls = scan(&c->arena, (const char *)c->bytes.data, c->bytes.size);
    KB_EACH (decl, decls) CHECK(decl->first <= decl->name_token && decl->name_token <= decl->last);
    return NULL;
}

/* Scans pieces of finished sources, because a user may load a file that is half written. */
static void test_unfinished_sources(void)
{
    /* These six tokens and the two end markers fill the token list, so an overrun is reported. */
    static const char unclosed[] = "; ; ; __shared__ alignas(";
    with_cut(scan_cut, (const unsigned char *)unclosed, sizeof unclosed - 1);
    static const char *const names[] = {"names.cu", "cpu_only.cu"};
    for (size_t i = 0; i < KB_COUNT(names); i++) {
        kb_bytes text;
        OK(kb_os_read(&arena, kb_format(&arena, "%s/%s", sources, names[i]), SIZE_MAX, &text));
        for (size_t size = 0; size < text.size; size += 3) {
            with_cut(scan_cut, text.data, size);
            if (size % 7 == 0) with_cut(scan_cut, text.data + size, text.size - size);
        }
    }
}

static void test_ptx(void)
{
    kb_ptx ptx = kb_ptx_parse(
        &arena,
        ".global .attribute(.managed) .align 4 .u32 total;\n"
        ".global .align 8 .u64 pointer = k;\n"
        ".visible .entry k(\n\t.param .align 16 .b8 k_0[48],\n\t.param .u64 .ptr .align 1 "
        "k_1\n)\n{\n"
        "\t.param .b32 call;\n}\n\t.section\t.debug_info\n\t{\n.b8 1,2\n.b32 .debug_abbrev\n\t}\n");
    const kb_ptx_symbol *k = kb_map_get(&ptx.symbols, "k"),
                        *total = kb_map_get(&ptx.symbols, "total"),
                        *pointer = kb_map_get(&ptx.symbols, "pointer");
    CHECK(k->is_kernel && k->params.count == 2 && k->params.items[0].size == 48 &&
          k->params.items[0].alignment == 16);
    CHECK(k->params.items[1].size == 8 && !k->params.items[1].alignment);
    CHECK(total->flags & KB_GLOBAL_MANAGED && kb_equal(pointer->initializer, "k"));
    CHECK(ptx.sections.info.size == 6 && !memcmp(ptx.sections.info.data, "\1\2\0\0\0\0", 6));
    const char *reduces =
        ".entry k(\n.param .u64 k_param_0\n)\n{\nld.param.u64 %rd1, [k_param_0];\n"
        "sured.b.add.1d.u32.trap [%rd1, {%r1}], %r2;\n}\n";
    kb_texture_reads reads = kb_ptx_texture_reads(&arena, reduces);
    CHECK(reads.count == 1 && reads.items[0].param == 0);
}

static kb_error *read_cut_elf(void *context)
{
    cut *c = context;
    kb_elf elf;
    FAILS(kb_elf_parse(&c->arena,
                       (kb_bytes){kb_copy(&c->arena, c->bytes.data, c->bytes.size), c->bytes.size},
                       &elf),
          KB_ERR_COMPILE, "ELF");
    return NULL;
}

static void test_built_files(void)
{
    const char *path = kb_format(&arena, "%s/parameters.cu", sources);
    kb_load_options options = {sizeof options, .options = (const char *[]){"-g", NULL}};
    kb_program program;
    kb_binary binary, copy;
    OK(kb_program_init(&arena, &path, 1, (kb_bytes){0}, &options, &program));
    OK(kb_build(&arena, &program, &(kb_target){"cpu", .is_emulated = true}, NULL, NULL, &binary));

    kb_bytes bytes = kb_binary_write(&arena, &binary);
    OK(kb_binary_read(&arena, &(kb_bytes){bytes.data, bytes.size}, &copy));
    CHECK(copy.interface.signatures.count == binary.interface.signatures.count &&
          copy.interface.signatures.count > 20);
    for (size_t i = 0; i < copy.interface.signatures.count; i++)
        CHECK(kb_signature_same(&copy.interface.signatures.items[i],
                                &binary.interface.signatures.items[i]));
    FAILS(kb_binary_read(&arena, &(kb_bytes){bytes.data, bytes.size - 1}, &copy), KB_ERR_VALUE,
          "damaged");
    ((unsigned char *)bytes.data)[8] = KB_BINARY_VERSION + 1;
    FAILS(kb_binary_read(&arena, &bytes, &copy), KB_ERR_VALUE, "a newer kernbind");

    for (size_t size = 0; size < binary.library.size; size += 1 + size / 8)
        with_cut(read_cut_elf, binary.library.data, size);
    kb_elf elf;
    kb_dwarf_sections whole;
    kb_describer dwarf;
    OK(kb_elf_parse(&arena, binary.library, &elf));
    OK(kb_dwarf_sections_of(&arena, &elf, &whole));
    OK(kb_describer_init(&arena, &whole, &dwarf));
    KB_EACH (die, dwarf.dwarf.dies)
        if (die->tag == DW_TAG_FUNCTION) CHECK(kb_describe_function(&dwarf, die).result);
    kb_dwarf_sections sections = whole;
    sections.info.size /= 2;
    FAILS(kb_describer_init(&arena, &sections, &dwarf), KB_ERR_COMPILE, "cut short");
    sections = whole;
    sections.abbrev.size /= 2;
    FAILS(kb_describer_init(&arena, &sections, &dwarf), KB_ERR_COMPILE, "cut short");
}

static kb_error *allocate_too_much(void *context)
{
    kb_alloc(context, SIZE_MAX / 2, 4);
    return NULL;
}

static kb_error *run(void *context)
{
    test_declarations();
    test_declarations_keep_to_their_statements();
    test_unfinished_sources();
    test_ptx();
    test_built_files();
    kb_error *chain = kb_error_join(kb_errorf(KB_ERR_VALUE, "a"), kb_errorf(KB_ERR_TYPE, "b"));
    chain = kb_error_prefix(chain, "f(): ");
    CHECK(kb_error_code(kb_error_next(chain)) == KB_ERR_TYPE);
    FAILS(chain, KB_ERR_VALUE, "f(): a");
    FAILS(kb_arena_run(&arena, allocate_too_much, context), KB_ERR_MEMORY, "out of memory");
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    sources = argv[1];
    OK(kb_arena_run(&arena, run, &arena));
    kb_arena_free(&arena);
    return 0;
}
