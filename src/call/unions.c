#include "call/unions.h"

#include <math.h>

#include "call/number.h"
#include "call/pack.h"

/* Compares by value, not bytes: `true` and NaN have many encodings, and replacing one with another
 * would change the union's other members. */
static bool reads_alike(const kb_type *type, const unsigned char *a, const unsigned char *b)
{
    if (!memcmp(a, b, type->size)) return true;
    if (type->kind != KB_KIND_SCALAR || kb_dtype_is_integer(type->dtype)) return false;
    kb_value x = kb_number_load(type->dtype, a), y = kb_number_load(type->dtype, b);
    if (x.kind == KB_VALUE_BOOL) return x.as.i == y.as.i;
    size_t parts = x.kind == KB_VALUE_COMPLEX ? 2 : 1, size = type->size / parts;
    for (size_t i = 0; i < parts; i++)
        if (!(isnan(x.as.f[i]) && isnan(y.as.f[i])) &&
            memcmp(a + i * size, b + i * size, size) != 0)
            return false;
    return true;
}

typedef struct merging {
    const unsigned char *given, *before;
    unsigned char *to;
} merging;

static bool store_member(const merging *m, const kb_member *member, size_t base);

/* Copies each number in `given` that differs from both `to` and `before`, and no padding. Returns
 * whether it copied any. */
static bool store(const merging *m, const kb_type *type, size_t at)
{
    bool any = false;
    if (kb_type_is_sequence(type)) {
        for (size_t i = 0; i < type->count; i++)
            any |= store(m, type->element, at + i * type->element->size);
    } else if (type->kind == KB_KIND_STRUCT) {
        KB_EACH (member, type->members) any |= store_member(m, member, at);
    } else if (!reads_alike(type, m->given + at, m->to + at) &&
               !(m->before && reads_alike(type, m->given + at, m->before + at))) {
        memcpy(m->to + at, m->given + at, type->size);
        any = true;
    }
    return any;
}

static bool store_member(const merging *m, const kb_member *member, size_t base)
{
    if (!member->bit_size) return store(m, member->type, base + member->offset);
    kb_value given = kb_bit_field_load(member, m->given + base);
    if (given.as.u == kb_bit_field_load(member, m->to + base).as.u ||
        (m->before && given.as.u == kb_bit_field_load(member, m->before + base).as.u))
        return false;
    /* This cannot fail, since the value was loaded from the same bit-field. */
    kb_error_free(kb_bit_field_store(&given, member, m->to + base));
    return true;
}

/* Stores every write. Returns the first one that changed `to`, or NULL if none did. */
static const kb_union_write *store_all(const kb_union_writes *writes, const unsigned char *before,
                                       unsigned char *to)
{
    const kb_union_write *first = NULL;
    KB_EACH (write, *writes)
        if (store_member(&(merging){write->bytes, before, to}, write->member, 0) && !first)
            first = write;
    return first;
}

kb_error *kb_union_merge(const kb_union_writes *writes, const unsigned char *before,
                         unsigned char *to)
{
    /* Repeat until nothing changes: storing a NaN may overwrite an earlier member's bytes. */
    const kb_union_write *unmet = NULL;
    for (int round = 0; round < 3; round++)
        if (!(unmet = store_all(writes, before, to))) return NULL;
    const kb_union_write *rival = unmet;
    store_member(&(merging){unmet->bytes, before, to}, unmet->member, 0);
    KB_EACH (write, *writes)
        if (rival == unmet && store_member(&(merging){write->bytes, before, to}, write->member, 0))
            rival = write;
    return kb_errorf(KB_ERR_VALUE,
                     "has different values in its members '%s' and '%s', which share memory; give "
                     "only one of them",
                     unmet->member->name, rival->member->name);
}

typedef struct settling {
    kb_arena arena;
    const kb_type *type;
    kb_value *record;
    const unsigned char *before;
    unsigned char *after;
    kb_result *result;
} settling;

static kb_error *settle(void *context)
{
    settling *s = context;
    kb_frame frame;
    kb_union_writes writes = {0};
    kb_frame_init(&frame, &s->arena);
    frame.depth = 1;
    KB_TRY(kb_pack_members(&frame, s->type, s->record, NULL, &writes,
                           kb_alloc(&s->arena, s->type->size, 1)));
    unsigned char *bytes = s->before ? kb_copy(&s->arena, s->before, s->type->size)
                                     : kb_alloc(&s->arena, s->type->size, 1);
    KB_TRY(kb_union_merge(&writes, s->before, bytes));
    KB_EACH (write, writes)
        kb_update_member(&frame, write->member, write->bytes, bytes, write->value);
    memcpy(s->after, bytes, s->type->size);
    s->result = kb_result_new(&s->arena, kb_unpack(&s->arena, s->type, bytes));
    return NULL;
}

kb_error *kb_record_settle(const kb_type *type, kb_value *record, const void *before, void *after,
                           kb_result **out_result)
{
    settling s = {.type = type, record, before, after};
    kb_error *err = type->kind == KB_KIND_STRUCT && record->kind == KB_VALUE_RECORD
                        ? kb_arena_run(&s.arena, settle, &s)
                        : kb_errorf(KB_ERR_TYPE, "needs to be a struct, given as a record");
    err = kb_result_finish(&s.arena, s.result, err, out_result);
    return err ? kb_error_prefix(err, "%s ", type->name) : NULL;
}
