/* A product is fused only if every use of it can be, and all are in its own basic block. A sum of
 * two products fuses the one with fewer uses. These rules are from watching ptxas. It also merges
 * blocks and equal products first, so it can decide otherwise. */
#include "emulator/isa/fusion.h"
#include "emulator/isa/arithmetic.h"
#include "ptx/flow.h"

typedef struct product {
    kb_ptx_instruction *mul;
    size_t uses;    /* By sums. */
    bool is_needed; /* Something else uses its rounded value. */
} product;

typedef struct term { /* What a register holds. */
    product *product; /* NULL for any other value. */
    bool is_negated;
} term;

typedef struct sum {
    kb_ptx_instruction *instruction;
    term terms[2];
} sum;

typedef struct register_state {
    term term;
    size_t written_in; /* The last block that wrote it with no guard. */
    bool is_inherited; /* Some block reads it before writing it. */
} register_state;

typedef struct pass {
    kb_arena *arena;
    kb_ptx_body *body;
    register_state *registers;
    size_t block;
    KB_LIST(register_state *) holders; /* Those that were given a product in this block. */
    KB_LIST(sum) sums;
} pass;

static const char *type_name_of(const kb_ptx_instruction *in)
{
    return in->modifiers.count ? in->modifiers.items[in->modifiers.count - 1] : "";
}

/* Whether it has only a real type and the `allowed` modifiers, and plain operands. */
static bool is_plain(const kb_ptx_instruction *in, size_t inputs, const char *allowed)
{
    if (in->operands.count != inputs + 1 || in->operands.items->kind != KB_OPERAND_REGISTER)
        return false;
    for (size_t i = 0; i + 1 < in->modifiers.count; i++)
        if (!kb_name_in(in->modifiers.items[i], allowed)) return false;
    KB_EACH (operand, in->operands)
        if (operand->count || operand->is_negated || operand->is_inverted || operand->name)
            return false;
    return kb_name_in(type_name_of(in),
                      kb_equal(in->name, "mov") ? "f32 f64 b16 b32 b64" : "f32 f64 " KB_HALVES);
}

/* These become code with branches or calls. */
static bool ends_block(const kb_ptx_instruction *in)
{
    if (kb_name_in(in->name, "bra brx ret exit call trap membar fence")) return true;
    if (!kb_name_in(in->name, "div rem rcp sqrt rsqrt")) return false;
    if (kb_ptx_has(in, KB_ROUNDINGS " u64 s64")) return true;
    return kb_ptx_has(in, "f64") ? !kb_ptx_has(in, "ftz") : kb_ptx_has(in, "s32");
}

typedef void register_visitor(pass *p, register_state *r);

static void visit(pass *p, const kb_ptx_operand *operand, register_visitor *visitor)
{
    if (operand->kind == KB_OPERAND_REGISTER) visitor(p, &p->registers[operand->number]);
    for (size_t i = 0; operand->items && i < operand->count; i++)
        visit(p, &operand->items[i], visitor);
}

static void visit_registers(pass *p, const kb_ptx_instruction *in, register_visitor *on_read,
                            register_visitor *on_write)
{
    const kb_ptx_operand *first = in->operands.items;
    /* A few instructions only read their first register, but it is then no real number. */
    bool writes = in->operands.count && first->kind != KB_OPERAND_ADDRESS;
    /* A write with a guard may leave the old value. */
    for (size_t i = writes && !in->guard; i < in->operands.count; i++) visit(p, first + i, on_read);
    if (writes) visit(p, first, on_write);
}

static void note_read(pass *p, register_state *r) { r->is_inherited |= r->written_in != p->block; }
static void note_write(pass *p, register_state *r) { r->written_in = p->block; }

static void need(pass *p, register_state *r)
{
    (void)p;
    if (r->term.product) r->term.product->is_needed = true;
}

static void forget(pass *p, register_state *r)
{
    (void)p;
    r->term = (term){0};
}

/* Returns the product in an operand, if the instruction has the product's type and flushing. */
static term term_in(pass *p, const kb_ptx_instruction *in, size_t index)
{
    const kb_ptx_operand *operand = &in->operands.items[index];
    if (operand->kind != KB_OPERAND_REGISTER) return (term){0};
    register_state *r = &p->registers[operand->number];
    if (!r->term.product || kb_equal(in->name, "mov")) return r->term;
    const kb_ptx_instruction *mul = r->term.product->mul;
    if (kb_equal(type_name_of(in), type_name_of(mul)) &&
        kb_ptx_has(in, "ftz") == kb_ptx_has(mul, "ftz"))
        return r->term;
    need(p, r);
    return (term){0};
}

static void add_sum(pass *p, kb_ptx_instruction *in)
{
    sum s = {in, {term_in(p, in, 1), term_in(p, in, 2)}};
    KB_APPEND(p->arena, p->sums, s);
    for (size_t side = 0; side < 2; side++) {
        product *x = s.terms[side].product;
        if (!x) continue;
        x->is_needed |= x == s.terms[!side].product;
        x->uses++;
    }
    register_state *to = &p->registers[in->operands.items->number];
    if (in->guard) need(p, to);
    forget(p, to);
}

static void follow(pass *p, kb_ptx_instruction *in)
{
    term result = {0};
    if (kb_name_in(in->name, "add sub") && is_plain(in, 2, "ftz sat")) {
        add_sum(p, in);
    } else if (kb_name_in(in->name, "mov neg") && !in->guard && is_plain(in, 1, "ftz")) {
        result = term_in(p, in, 1);
        result.is_negated ^= kb_equal(in->name, "neg");
        visit(p, in->operands.items, forget);
    } else {
        visit_registers(p, in, need, forget);
        if (kb_equal(in->name, "mul") && !in->guard && is_plain(in, 2, "ftz"))
            result.product = KB_MAKE(p->arena, product, in);
    }
    if (!result.product) return;
    register_state *to = &p->registers[in->operands.items->number];
    to->term = result;
    KB_APPEND(p->arena, p->holders, to);
}

/* ---- Rewriting. */

static kb_ptx_operand new_register(pass *p, const char *type_name)
{
    kb_ptx_type type = kb_ptx_type_named(type_name);
    KB_APPEND(p->arena, p->body->registers, (kb_ptx_type){KB_PTX_BITS, type.bits * type.count, 1});
    return (kb_ptx_operand){KB_OPERAND_REGISTER, .number = (uint32_t)p->body->registers.count - 1};
}

static void set_operands(pass *p, kb_ptx_instruction *in, const kb_ptx_operand *operands,
                         size_t count)
{
    in->operands.items = kb_copy(p->arena, operands, count * sizeof *operands);
    in->operands.count = in->operands.capacity = count;
}

/* The factors' own registers may change before a sum is reached, so they are copied. */
static void keep_factors(pass *p, product *x)
{
    kb_ptx_instruction *mul = x->mul;
    kb_ptx_operand a = new_register(p, type_name_of(mul)), b = new_register(p, type_name_of(mul));
    const kb_ptx_operand *old = mul->operands.items;
    KB_APPEND(p->arena, mul->modifiers, KB_KEEPS_FACTORS);
    set_operands(p, mul, (kb_ptx_operand[]){old[0], old[1], old[2], a, b}, 5);
}

static void fuse(pass *p, sum *s, size_t side)
{
    kb_ptx_instruction *in = s->instruction;
    product *x = s->terms[side].product, *other = s->terms[!side].product;
    bool subtracts = kb_equal(in->name, "sub");
    if (!kb_ptx_has(x->mul, KB_KEEPS_FACTORS)) keep_factors(p, x);
    if (other) other->is_needed = true;
    const kb_ptx_operand *old = in->operands.items, *kept = x->mul->operands.items + 3;
    set_operands(p, in, (kb_ptx_operand[]){old[0], kept[0], kept[1], old[2 - side]}, 4);
    in->name = "fma";
    KB_APPEND(p->arena, in->modifiers, "rn");
    if (s->terms[side].is_negated != (subtracts && side))
        KB_APPEND(p->arena, in->modifiers, KB_MINUS_PRODUCT);
    if (subtracts && !side) KB_APPEND(p->arena, in->modifiers, KB_MINUS_ADDEND);
}

static size_t cost_of(term t)
{
    return t.product && !t.product->is_needed ? t.product->uses : SIZE_MAX;
}

static void fuse_sums(pass *p, bool allows_many)
{
    KB_EACH (s, p->sums) {
        if (kb_equal(s->instruction->name, "fma")) continue;
        if (!allows_many && kb_ptx_has(s->instruction, "f16x2 bf16x2")) continue;
        size_t side = cost_of(s->terms[1]) < cost_of(s->terms[0]), cost = cost_of(s->terms[side]);
        if (allows_many ? cost != SIZE_MAX : cost == 1) fuse(p, s, side);
    }
}

static void finish_block(pass *p)
{
    KB_EACH (holder, p->holders) {
        if ((*holder)->is_inherited) need(p, *holder);
        forget(p, *holder);
    }
    fuse_sums(p, false);
    fuse_sums(p, true);
    p->holders.count = p->sums.count = 0;
}

void kb_fuse_products(kb_arena *arena, kb_ptx_body *body)
{
    size_t count = body->instructions.count;
    kb_ptx_instruction *all = body->instructions.items;
    pass p = {arena, body, kb_alloc(arena, body->registers.count, sizeof(register_state)), 1};
    bool *starts_block = kb_alloc(arena, count + 1, sizeof(bool));
    for (size_t i = 0; i < count; i++) {
        size_t target_count;
        const kb_ptx_operand *targets = kb_ptx_targets(&all[i], &target_count);
        for (size_t j = 0; targets && j < target_count; j++) starts_block[targets[j].number] = true;
        starts_block[i + 1] |= ends_block(&all[i]);
    }
    for (size_t i = 0; i < count; i++) {
        p.block += starts_block[i];
        visit_registers(&p, &all[i], note_read, note_write);
    }
    for (size_t i = 0; i < count; i++) {
        follow(&p, &all[i]);
        if (starts_block[i + 1]) finish_block(&p);
    }
}
