/* Orders the blocks by their strongly connected components. A component with a cycle is a loop. The
 * block by which it was first entered is its header, and the rest are ordered in the same way. */
#include "ptx/flow.h"

enum { MOST_NESTED_LOOPS = 200 };

typedef struct node {
    kb_ptx_block block;
    KB_LIST(struct node *) successors;
    size_t region; /* The search that may enter it. */
    size_t index, lowest, next_successor;
    bool is_on_stack;
    struct node *parent, *below; /* In the search's path, and in its stack. */
    struct node *next_root;      /* For a component's root: the next component's, in order. */
    size_t size;                 /* For a root, the nodes in its component. */
} node;

typedef struct sorter {
    kb_arena *arena;
    kb_ptx_flow *flow;
    size_t regions, visits;
} sorter;

const kb_ptx_operand *kb_ptx_targets(const kb_ptx_instruction *instruction, size_t *out_count)
{
    *out_count = 0;
    if (!instruction->operands.count || !kb_name_in(instruction->name, "bra brx")) return NULL;
    const kb_ptx_operand *last = &instruction->operands.items[instruction->operands.count - 1];
    bool is_list = last->kind == KB_OPERAND_TARGETS;
    const kb_ptx_operand *labels = is_list ? last->items : last;
    for (size_t i = 0; i < (is_list ? last->count : 1); i++)
        if (labels[i].kind != KB_OPERAND_LABEL) return NULL;
    *out_count = is_list ? last->count : 1;
    return labels;
}

bool kb_ptx_goes_on(const kb_ptx_instruction *instruction)
{
    return instruction->guard || !kb_name_in(instruction->name, "bra brx ret exit trap");
}

/* Tarjan's search, without recursion. Puts the components that `start` reaches before `*roots`, and
 * gives each one's nodes a region of their own. */
static void search(sorter *s, node *start, size_t region, node **roots)
{
    node *stack = NULL;
    start->parent = NULL;
    for (node *at = start; at;) {
        if (!at->is_on_stack) {
            at->index = at->lowest = ++s->visits;
            at->next_successor = 0;
            at->is_on_stack = true;
            at->below = stack;
            stack = at;
        }
        if (at->next_successor < at->successors.count) {
            node *next = at->successors.items[at->next_successor++];
            if (next->region != region) continue;
            if (next->is_on_stack)
                at->lowest = kb_least(at->lowest, next->index);
            else
                next->parent = at, at = next;
            continue;
        }
        if (at->lowest == at->index) {
            s->regions++;
            for (at->size = 0; at->is_on_stack && stack; stack = stack->below, at->size++)
                stack->is_on_stack = false, stack->region = s->regions;
            at->next_root = *roots;
            *roots = at;
        }
        if (at->parent) at->parent->lowest = kb_least(at->parent->lowest, at->lowest);
        at = at->parent;
    }
}

static kb_error *place(sorter *s, node *roots, int depth)
{
    if (depth > MOST_NESTED_LOOPS)
        return kb_errorf(KB_ERR_UNSUPPORTED, "its loops nest over %d deep", MOST_NESTED_LOOPS);
    for (node *root = roots; root; root = root->next_root) {
        uint32_t position = (uint32_t)s->flow->blocks.count;
        size_t region = root->region;
        bool is_loop = root->size > 1;
        node *inner = NULL;
        s->flow->positions[root->block.first] = position;
        KB_APPEND(s->arena, s->flow->blocks, root->block);
        root->region = SIZE_MAX;
        KB_EACH (next, root->successors) {
            is_loop |= *next == root;
            if ((*next)->region == region) search(s, *next, region, &inner);
        }
        if (!is_loop) continue;
        KB_TRY(place(s, inner, depth + 1));
        s->flow->blocks.items[position].partner = (uint32_t)s->flow->blocks.count;
        KB_APPEND(s->arena, s->flow->blocks, {.partner = position, .is_latch = true});
    }
    return NULL;
}

kb_error *kb_ptx_order(kb_arena *arena, const kb_ptx_body *body, kb_ptx_flow *out)
{
    const kb_ptx_instruction *all = body->instructions.items;
    size_t count = body->instructions.count, target_count;
    bool *starts = kb_alloc(arena, count + 1, sizeof *starts);
    node **nodes = kb_alloc(arena, count, sizeof *nodes), *roots = NULL;
    starts[0] = starts[count] = true;
    for (size_t i = 0; i < count; i++) {
        const kb_ptx_operand *targets = kb_ptx_targets(&all[i], &target_count);
        for (size_t k = 0; k < target_count; k++) starts[targets[k].number] = true;
        starts[i + 1] |= targets || !kb_ptx_goes_on(&all[i]);
    }
    for (size_t i = 0; i < count; i++)
        if (starts[i]) nodes[i] = KB_MAKE(arena, node, {(uint32_t)i});
    for (size_t first = 0, end = 1; first < count; end++) {
        if (!starts[end]) continue;
        node *n = nodes[first];
        n->block.end = (uint32_t)(first = end);
        /* The block that is searched last is placed first, so the source's order is kept. */
        const kb_ptx_operand *targets = kb_ptx_targets(&all[end - 1], &target_count);
        while (target_count--) KB_APPEND(arena, n->successors, nodes[targets[target_count].number]);
        if (kb_ptx_goes_on(&all[end - 1])) KB_APPEND(arena, n->successors, nodes[end]);
    }
    *out = (kb_ptx_flow){.positions = kb_alloc(arena, count, sizeof *out->positions)};
    sorter s = {arena, out};
    search(&s, nodes[0], 0, &roots);
    return place(&s, roots, 0);
}
