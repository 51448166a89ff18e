/* The table of the instructions that compute, and how they read their operands. */
#include "emulator/isa/arithmetic.h"
#include "emulator/isa/fusion.h"

static bool is_type_in(kb_ptx_type type, const char *names)
{
    while (*names) {
        char name[16] = {0};
        size_t length = strcspn(names, " ");
        memcpy(name, names, kb_least(length, sizeof name - 1));
        kb_ptx_type named = kb_ptx_type_named(name);
        if (named.kind == type.kind && named.bits == type.bits && named.count == type.count)
            return true;
        names += length + (names[length] == ' ');
    }
    return false;
}

kb_ptx_type kb_take_type_in(kb_lowering *l, const char *names)
{
    kb_ptx_type type = kb_take_type(l);
    kb_require(l, is_type_in(type, names));
    return type;
}

kb_number_format kb_format_of(kb_ptx_type type)
{
    switch (type.kind) {
    case KB_PTX_BFLOAT: return KB_BF16;
    case KB_PTX_TF32: return KB_TF32;
    case KB_PTX_E4M3: return KB_E4M3;
    case KB_PTX_E5M2: return KB_E5M2;
    default: return type.bits == 64 ? KB_F64 : type.bits == 32 ? KB_F32 : KB_F16;
    }
}

static kb_ptx_type as_one_item(kb_ptx_type type)
{
    return type.count > 1 ? (kb_ptx_type){KB_PTX_BITS, type.bits * type.count, 1} : type;
}

kb_reg kb_input(kb_lowering *l, size_t index, kb_ptx_type type)
{
    const kb_ptx_operand *operand = kb_operand(l, index);
    kb_require(l, operand->kind != KB_OPERAND_REGISTER || !(operand->is_negated || operand->name));
    return kb_read(l, operand, as_one_item(type));
}

void kb_require_inputs(kb_lowering *l, size_t count)
{
    size_t others = kb_ptx_has(kb_instruction(l), KB_KEEPS_FACTORS) ? 3 : 1;
    kb_require(l, kb_instruction(l)->operands.count == count + others);
}

kb_sources kb_read_sources(kb_lowering *l, size_t count, kb_ptx_type type)
{
    kb_require_inputs(l, count);
    kb_sources s = {kb_input(l, 1, type)};
    if (count > 1) s.b = kb_input(l, 2, type);
    if (count > 2) s.c = kb_input(l, 3, type);
    return s;
}

void kb_output(kb_lowering *l, kb_ptx_type type, kb_reg value)
{
    kb_write(l, kb_operand(l, 0), as_one_item(type), value);
}

kb_reg kb_clean(kb_lowering *l, kb_reg value, kb_ptx_type type)
{
    return type.bits < 32 ? kb_extend(l, value, type.bits, kb_is_signed(type), false) : value;
}

static void lower_by_type(kb_lowering *l)
{
    if (kb_is(l, "add sub mad") && kb_ptx_has(kb_instruction(l), "cc")) {
        kb_lower_carrying(l);
        return;
    }
    kb_ptx_type type = kb_take_type_in(l, "f32 " KB_INTEGERS " f64 " KB_HALVES " u16x2 s16x2");
    if (kb_take(l, KB_KEEPS_FACTORS))
        for (size_t i = 1; i < 3; i++)
            kb_write(l, kb_operand(l, i + 2), type, kb_input(l, i, type));
    if (!kb_is_real(type))
        kb_lower_integer(l, type);
    else if (type.bits == 16)
        kb_lower_half(l, type);
    else if (kb_ptx_has(kb_instruction(l), "approx full"))
        kb_lower_approximation(l, type);
    else
        kb_lower_float(l, type);
}

const kb_lowerer kb_arithmetic_lowerers[] = {
    {"add sub mul mad fma div rem abs neg min max copysign", lower_by_type},
    {"rcp sqrt rsqrt sin cos lg2 ex2 tanh", lower_by_type},
    {"setp", kb_lower_setp},
    {"selp", kb_lower_selp},
    {"cvt", kb_lower_cvt},
    {"and or xor not cnot", kb_lower_logic},
    {"shl shr", kb_lower_shift},
    {"atom red", kb_lower_atomic},

    {"set", kb_lower_set},
    {"slct", kb_lower_slct},
    {"testp", kb_lower_testp},
    {"addc subc madc", kb_lower_carrying},
    {"mul24 mad24", kb_lower_24_bits},
    {"sad", kb_lower_sad},
    {"dp4a dp2a", kb_lower_dot_product},
    {"lop3", kb_lower_lop3},
    {"shf", kb_lower_funnel_shift},
    {"popc clz brev", kb_lower_count},
    {"bfind", kb_lower_bfind},
    {"fns", kb_lower_fns},
    {"bfe", kb_lower_bfe},
    {"bfi", kb_lower_bfi},
    {"bmsk szext", kb_lower_mask},
    {"prmt", kb_lower_prmt},
    {"vadd vsub vabsdiff vmin vmax vshl vshr vset", kb_lower_scalar_video},
    {"vmad", kb_lower_vmad},
    {"vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2", kb_lower_simd_video},
    {"vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", kb_lower_simd_video},
    {"mma", kb_lower_mma},
    {"wmma", kb_lower_wmma},
    {"ldmatrix stmatrix", kb_lower_matrix_rows},
    {"movmatrix", kb_lower_movmatrix},
    {NULL}};
