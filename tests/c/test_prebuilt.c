/* The readers of prebuilt libraries, on good input and on damaged input. */
#include "base/inflate.h"
#include "calls.h"
#include "compile/job.h"
#include "reflect/demangle.h"
#include "reflect/describe.h"

static kb_arena arena;
static const char *sources, *folder;

static void test_demangling(void)
{
    static const char *const cases[][2] = {
        {"_Z3addPfPKfS1_m", "add(float *, const float *, const float *, unsigned long)"},
        {"_ZN3geo7largestIfEET_PKS1_i", "float geo::largest<float>(const float *, int)"},
        {"_Z5timesIdLi3EET_S0_", "double times<double, 3>(double)"},
        {"_Z1fILb1ELin2EJifEEvDpPT1_", "void f<true, -2, int, float>(int *, float *)"},
        {"_Z1fPA4_KfPFvidERKPi", "f(const float (*)[4], void (*)(int, double), int *const &)"},
        {"_Z5labelB5cxx11v", "label()"},
        {"_Z1gRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
         "g(const std::__cxx11::string &)"},
        {"_ZN1a1BC2ERKS0_", "a::B::B(const a::B &)"},
        {"_ZNK1BplEi", "B::operator+(int)"},
        {"_Z5totaliz", "total(int, ...)"},
        {"_ZTVN1a1BE", "vtable for a::B"}};
    for (size_t i = 0; i < KB_COUNT(cases); i++) {
        const char *symbol = cases[i][0];
        kb_demangled name;
        CHECK(kb_demangle(&arena, symbol, &name));
        check(kb_equal(name.text, cases[i][1]), name.text, __FILE__, __LINE__);
        for (size_t size = 0; size < strlen(symbol); size++) {
            const char *cut = kb_copy(&arena, symbol, size);
            CHECK(kb_demangle(&arena, cut, &name) ? !kb_equal(name.text, cases[i][1])
                                                  : name.text == cut);
        }
    }
    kb_text deep = kb_text_new(&arena);
    kb_text_put(&deep, "_Z1f");
    for (int i = 0; i < 100000; i++) kb_text_put(&deep, "P");
    kb_text_put(&deep, "i");
    CHECK(!kb_demangle(&arena, deep.data, &(kb_demangled){0}));
}

static void test_inflating(void)
{
    static const unsigned char stored[] = {120, 1,  1,  9,  0,  246, 255, 97, 98, 99,
                                           97,  98, 99, 97, 98, 99,  17,  61, 3,  115},
                               fixed[] = {120, 218, 75, 76, 74, 78, 4, 35, 0, 17, 61, 3, 115};
    const kb_bytes streams[] = {{stored, sizeof stored}, {fixed, sizeof fixed}};
    for (size_t i = 0; i < KB_COUNT(streams); i++) {
        kb_bytes out;
        OK(kb_inflate(&arena, streams[i], 9, &out));
        CHECK(!memcmp(out.data, "abcabcabc", 9));
        const uint64_t wrong[] = {8, 10, UINT64_MAX};
        for (size_t n = 0; n < KB_COUNT(wrong); n++)
            FAILS(kb_inflate(&arena, streams[i], wrong[n], &out), KB_ERR_VALUE, "damaged");
        for (size_t size = 0; size < streams[i].size; size++)
            FAILS(kb_inflate(&arena, (kb_bytes){streams[i].data, size}, 9, &out), KB_ERR_VALUE,
                  "damaged");
    }
}

static const char *built(const char *name, const char *flags)
{
    kb_strings command = kb_find_cxx(&arena);
    const char *path = kb_format(&arena, "%s/%s", folder, name);
    kb_split_words(&arena, kb_format(&arena, "-shared -fPIC %s -o %s -x c", flags, name), &command);
    KB_APPEND(&arena, command, kb_format(&arena, "%s/prebuilt/plain.c", sources));
    KB_APPEND(&arena, command, NULL);
    long child;
    OK(kb_os_spawn(command.items, folder, kb_format(&arena, "%s/log", folder), &child));
    CHECK(kb_os_wait(child) == 0);
    return path;
}

static kb_bytes debug_info(const char *path)
{
    kb_bytes bytes;
    kb_elf elf;
    kb_dwarf_sections sections;
    OK(kb_os_read(&arena, path, SIZE_MAX, &bytes));
    OK(kb_elf_parse(&arena, bytes, &elf));
    OK(kb_dwarf_sections_of(&arena, &elf, &sections));
    return sections.info;
}

static void test_call_with_headers(void)
{
    const char *path = built("libstripped.so", "-s"),
               *headers[] = {kb_format(&arena, "%s/prebuilt/plain.h", sources), NULL};
    kb_module *module;
    kb_result *result;
    kb_value bounds[] = {MEMBER("lo", 2), MEMBER("hi", 5)};
    kb_value args[] = {INT(9), {KB_VALUE_RECORD, .as.list = {bounds, 2}}};
    const kb_call call = {sizeof call, args, 2};
    /* A program compiled before `headers` was added passes a shorter struct. */
    kb_load_options options = {offsetof(kb_load_options, headers), .headers = headers};
    OK(kb_module_load(&path, 1, &options, &module));
    FAILS(kb_function_call(find(module, "clamp"), &call, &result), KB_ERR_UNSUPPORTED, "headers=");
    kb_module_release(module);

    options.struct_size = sizeof options;
    OK(kb_module_load(&path, 1, &options, &module));
    OK(kb_function_call(find(module, "clamp"), &call, &result));
    CHECK(kb_result_value(result)->as.i == 5);
    kb_result_free(result);
    kb_module_release(module);
}

static kb_error *survey_file(void *context)
{
    kb_job *job = context;
    kb_prebuilt *library = (kb_prebuilt *)job->program->prebuilt;
    KB_TRY(kb_prebuilt_open(job->arena, library->file.path, library));
    return kb_build_for_prebuilt(job);
}

/* Changes one byte of a library at a time. The file is read or refused, and never crashes. */
static void test_damage(const char *path)
{
    kb_bytes whole;
    OK(kb_os_read(&arena, path, SIZE_MAX, &whole));
    unsigned char *bytes = (unsigned char *)whole.data;
    const char *damaged = kb_format(&arena, "%s/libdamaged.so", folder);
    enum { ELF_HEADER_SIZE = 64 };
    size_t described = 0, refused = 0;
    for (size_t at = 0; at < whole.size; at += at < ELF_HEADER_SIZE ? 1 : bytes[at] ? 3 : 13) {
        bytes[at] ^= 0xa5;
        OK(kb_os_write(damaged, bytes, whole.size));
        bytes[at] ^= 0xa5;
        kb_arena scratch = {0};
        kb_prebuilt library = {.file.path = damaged};
        kb_job job = {&scratch, &(kb_program){.prebuilt = &library},
                      &(kb_target){.is_inspected = true}};
        kb_error *err = kb_arena_run(&scratch, survey_file, &job);
        CHECK(!err || kb_error_code(err) == KB_ERR_VALUE);
        refused += err != NULL;
        described += job.binary.interface.signatures.count == 2;
        kb_error_free(err);
        kb_prebuilt_close(&library);
        kb_arena_free(&scratch);
    }
    CHECK(refused > 5 && described > refused);
}

static kb_error *run(void *context)
{
    (void)context;
    OK(kb_os_temporary_folder(&arena, &folder));
    test_demangling();
    test_inflating();
    const char *plain = built("libplain.so", "-g -gno-record-gcc-switches"),
               *compressed =
                   built("libcompressed.so",
                         "-g -gno-record-gcc-switches -Wl,--compress-debug-sections=zlib");
    kb_bytes expected = debug_info(plain), found = debug_info(compressed);
    CHECK(found.size && found.size == expected.size &&
          !memcmp(found.data, expected.data, found.size));
    test_call_with_headers();
    test_damage(plain);
    test_damage(compressed);
    kb_os_remove_temporary(folder);
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    sources = argv[1];
    OK(kb_arena_run(&arena, run, NULL));
    kb_arena_free(&arena);
    return 0;
}
