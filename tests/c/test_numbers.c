/* Narrow floats, exhaustively; and the checksum, whose values stored files depend on. */
#include <math.h>

#include "base/hash.h"
#include "call/number.h"
#include "check.h"

static double value_of(kb_dtype dtype, uint16_t code)
{
    return kb_number_load(dtype, &code).as.f[0];
}

static uint16_t code_of(kb_dtype dtype, double value)
{
    uint16_t code = 0;
    OK(kb_number_store(&(kb_value){KB_VALUE_FLOAT, .as.f = {value}}, dtype, 0, &code));
    return code;
}

static void test_format(const char *name, uint16_t largest_code, double largest, double smallest)
{
    kb_dtype dtype = kb_dtype_named(name);
    CHECK(value_of(dtype, largest_code) == largest && value_of(dtype, 1) == smallest);
    for (uint16_t code = 0; code < largest_code; code++) {
        double low = value_of(dtype, code), middle = (low + value_of(dtype, code + 1)) / 2;
        CHECK(code_of(dtype, low) == code &&
              code_of(dtype, -low) == (code | 1 << (dtype.bits - 1)));
        CHECK(code_of(dtype, middle) == code + code % 2); /* Ties go to even. */
        CHECK(code_of(dtype, nextafter(middle, 0)) == code &&
              code_of(dtype, nextafter(middle, INFINITY)) == code + 1);
    }
    CHECK(isnan(value_of(dtype, code_of(dtype, NAN))));
    uint16_t code;
    FAILS(kb_number_store(&(kb_value){KB_VALUE_FLOAT, .as.f = {largest * 1.2}}, dtype, 0, &code),
          KB_ERR_OVERFLOW, name);
}

static void test_hash(void)
{
    unsigned char bytes[100] = {0};
    kb_hash zeros = kb_hash_bytes(bytes, sizeof bytes);
    CHECK(zeros.low == 0xd61b35de37f46900U && zeros.high == 0x604691f8facd8ea5U);
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        bytes[bit / 8] = (unsigned char)(1 << bit % 8);
        kb_hash other = kb_hash_bytes(bytes, sizeof bytes);
        int changed = __builtin_popcountll(other.low ^ zeros.low) +
                      __builtin_popcountll(other.high ^ zeros.high);
        CHECK(changed > 36 && changed < 92);
        bytes[bit / 8] = 0;
    }
    CHECK(!kb_hash_equal(zeros, kb_hash_bytes(bytes, sizeof bytes - 1)));
}

int main(void)
{
    test_format("float16", 0x7bff, 65504, 0x1p-24);
    test_format("bfloat16", 0x7f7f, 0x1.fep127, 0x1p-133);
    test_format("float8_e4m3fn", 0x7e, 448, 0x1p-9);
    test_format("float8_e5m2", 0x7b, 57344, 0x1p-16);
    test_hash();
    return 0;
}
