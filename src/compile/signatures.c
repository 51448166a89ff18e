#include "compile/signatures.h"

#include "source/comment.h"

void kb_draft_add_inline_namespace(kb_interface_draft *draft, const char *name)
{
    kb_strings *names = &draft->job->binary.interface.inline_namespaces;
    KB_EACH (known, *names)
        if (kb_equal(*known, name)) return;
    KB_APPEND(draft->job->arena, *names, name);
}

void kb_draft_declare(kb_interface_draft *draft, const kb_decl *decl, size_t unit)
{
    kb_arena *arena = draft->job->arena;
    if (decl->kind == KB_DECL_INLINE_NAMESPACE) {
        kb_draft_add_inline_namespace(draft, decl->name);
        return;
    }
    kb_declared **next = (kb_declared **)kb_map_at(arena, &draft->by_name, decl->name);
    for (; *next; next = &(*next)->next) {
        const kb_token *known = (*next)->decl->name_token;
        if ((*next)->unit != unit && known->file == decl->name_token->file &&
            known->line == decl->name_token->line)
            return; /* The same declaration, in a header that two units include. */
    }
    *next = KB_MAKE(arena, kb_declared, decl, unit);
    KB_APPEND(arena, draft->all, *next);
}

const kb_decl *kb_draft_find(const kb_interface_draft *draft, kb_decl_kind kind, const char *name)
{
    for (const kb_declared *at = kb_map_get(&draft->by_name, name); at; at = at->next)
        if (at->decl->kind == kind) return at->decl;
    return NULL;
}

bool kb_decls_agree(const kb_decl *a, const kb_decl *b)
{
    if (b->kind != KB_DECL_FUNCTION || a->params.count != b->params.count ||
        a->template_params.count != b->template_params.count)
        return false;
    for (size_t i = 0; i < a->params.count; i++)
        if (!kb_equal(a->params.items[i].bare_type, b->params.items[i].bare_type) ||
            kb_points_to_const(a->params.items[i].text) !=
                kb_points_to_const(b->params.items[i].text))
            return false;
    return true;
}

/* Scores how well a declaration matches a signature. The line alone is not enough, since one macro
 * can define several overloads. */
static int fit(const kb_declared *declared, const kb_signature *signature, size_t unit)
{
    const kb_decl *decl = declared->decl;
    bool templated = decl->flags & (KB_DECL_TEMPLATE | KB_DECL_OF_TEMPLATE | KB_DECL_SPECIALIZED);
    int score = 1 + (templated == !!(signature->flags & KB_SIGNATURE_INSTANCE)) * 1000;
    score += (declared->unit == unit) * 200 +
             (!declared->is_built || (decl->flags & KB_DECL_TEMPLATE)) * 100;
    if (decl->params.count != signature->params.count) return score;
    for (size_t i = 0; i < decl->params.count; i++) {
        const char *type = decl->params.items[i].bare_type;
        char first_word[64] = "";
        strncat(first_word, type, strcspn(type, "*&[") % sizeof first_word);
        score += kb_equal(decl->params.items[i].name, signature->params.items[i].name);
        score += strstr(signature->params.items[i].spelling, first_word) != NULL;
        score += kb_points_to_const(decl->params.items[i].text) ==
                 kb_starts_with(signature->params.items[i].spelling, "const");
    }
    return score + 500;
}

kb_declared *kb_draft_find_function(const kb_interface_draft *draft, const kb_signature *signature,
                                    uint32_t line, size_t unit)
{
    kb_declared *first = kb_map_get(&draft->by_name, signature->name), *best = NULL;
    for (kb_declared *at = first; at; at = at->next) {
        const kb_decl *decl = at->decl;
        if (decl->kind != KB_DECL_FUNCTION || line < decl->first->line || line > decl->last->line)
            continue;
        if (!best || fit(at, signature, unit) > fit(best, signature, unit)) best = at;
    }
    for (kb_declared *at = first; at && best && !(best->decl->flags & KB_DECL_DEFINED);
         at = at->next)
        if ((at->decl->flags & KB_DECL_DEFINED) && kb_decls_agree(best->decl, at->decl)) best = at;
    return best;
}

static void merge_params(kb_arena *arena, kb_params *params, const kb_decl_params *written)
{
    size_t pack = 0;
    while (pack < written->count && !kb_is_pack(written->items[pack].bare_type)) pack++;
    bool expands = pack + 1 == written->count && params->count >= pack;
    if (params->count != written->count && !expands) return; /* A macro hides parameters. */
    for (size_t i = 0; i < params->count; i++) {
        kb_param *param = &params->items[i];
        const kb_decl_param *source = &written->items[expands && i > pack ? pack : i];
        if (expands && i >= pack && *source->name)
            param->name = params->count == written->count
                              ? source->name
                              : kb_format(arena, KB_PACK_ITEM, source->name, i - pack);
        if (!*param->name || kb_name_in(param->name, "__cuda_* __T0 __T1 __T2 __T3"))
            param->name = source->name;
        if (!*param->text) param->text = source->text;
        if (!*param->bare_type) param->bare_type = source->bare_type;
        if (!*param->default_text) param->default_text = source->default_text;
    }
}

static void merge(kb_interface_draft *draft, kb_signature *signature, const kb_decl *decl)
{
    kb_arena *arena = draft->job->arena;
    const kb_snapshot *snapshot = &draft->job->program->snapshot;
    merge_params(arena, &signature->params, &decl->params);
    merge_params(arena, &signature->template_params, &decl->template_params);
    if (decl->flags & KB_DECL_GLOBAL) signature->flags |= KB_SIGNATURE_KERNEL;
    size_t file = decl->first->file;
    if (file >= snapshot->files.count) return;
    if (!draft->lines) draft->lines = kb_alloc(arena, snapshot->files.count, sizeof *draft->lines);
    if (!draft->lines[file].count)
        draft->lines[file] = kb_split(arena, snapshot->files.items[file].text, '\n');
    bool starts_line = decl->first[-1].line != decl->first->line || decl->first[-1].file != file;
    if (!*signature->doc && starts_line)
        signature->doc = kb_source_comment(arena, &draft->lines[file], decl->first->line);
    if (!*signature->location)
        signature->location =
            kb_format(arena, "%s:%u", snapshot->files.items[file].path, decl->name_token->line);
}

static bool is_function_template(const kb_decl *decl)
{
    return decl->kind == KB_DECL_FUNCTION && (decl->flags & KB_DECL_TEMPLATE);
}

/* Gives an explicit specialisation its template's default arguments, if only one template fits. */
static void inherit_defaults(const kb_interface_draft *draft, kb_signature *signature)
{
    const kb_declared *first = kb_map_get(&draft->by_name, signature->name);
    const kb_decl *primary = NULL;
    for (const kb_declared *at = first; at; at = at->next)
        if (is_function_template(at->decl) && (at->decl->flags & KB_DECL_DEFINED))
            primary = at->decl;
    if (!primary || primary->params.count != signature->params.count) return;
    for (const kb_declared *at = first; at; at = at->next)
        if (is_function_template(at->decl) && at->decl != primary &&
            ((at->decl->flags & KB_DECL_DEFINED) || !kb_decls_agree(primary, at->decl)))
            return;
    for (size_t i = 0; i < primary->params.count; i++)
        signature->params.items[i].default_text = primary->params.items[i].default_text;
}

static const char *obstacle(kb_arena *arena, const kb_type *type, const char *verb)
{
    return type->flags & KB_TYPE_TOO_DEEP
               ? kb_format(arena, "is over the limit of %d nested structs", KB_MAX_NESTING)
               : kb_format(arena, "only C++ can %s", verb);
}

static const char *refusal_of(kb_arena *arena, const kb_signature *signature)
{
    /* A kernel's arguments are copied as bytes, so their constructors do not matter. */
    bool is_kernel = signature->flags & KB_SIGNATURE_KERNEL;
    KB_EACH (param, signature->params) {
        const kb_type *type = kb_type_without_reference(param->type);
        bool needs_constructor = type->kind == KB_KIND_STRUCT && (type->flags & KB_TYPE_INDIRECT) &&
                                 !is_kernel && !(param->type->flags & KB_TYPE_TO_CONST);
        if (type->kind == KB_KIND_OPAQUE || needs_constructor)
            return kb_format(arena, "it takes %s, which %s", param->spelling,
                             obstacle(arena, type, "construct"));
    }
    if (signature->result->kind == KB_KIND_OPAQUE || (signature->result->flags & KB_TYPE_INDIRECT))
        return kb_format(arena, "it returns %s, which %s", signature->result_spelling,
                         obstacle(arena, signature->result, "hold"));
    return "";
}

static bool is_tensor(const kb_type *type)
{
    return strstr(kb_type_without_reference(type)->name, "at::Tensor") &&
           !strstr(kb_type_without_reference(type)->name, "Accessor");
}

bool kb_signature_has_tensor(const kb_signature *signature)
{
    bool has_tensor = is_tensor(signature->result);
    KB_EACH (param, signature->params) has_tensor |= is_tensor(param->type);
    return has_tensor && !(signature->flags & KB_SIGNATURE_KERNEL);
}

/* Refuses a tensor function that has no code, since a late build could not make it callable. */
static void refuse_unbuilt(kb_signature *signature)
{
    KB_EACH (param, signature->params)
        if (!(signature->flags & KB_SIGNATURE_KERNEL) &&
            kb_name_in(param->bare_type, "at::Tensor at::Tensor& torch::Tensor torch::Tensor&"))
            signature->refusal = "a tensor function that is a template must be registered, as with "
                                 "m.def(\"name\", &name<float>)";
}

/* A tensor function is not refused here, since its guest code may be able to convert its types. */
static void settle_refusal(kb_job *job, kb_signature *signature)
{
    bool has_tensor = kb_signature_has_tensor(signature);
    signature->refusal = refusal_of(job->arena, signature);
    if (!has_tensor || !*signature->refusal || job->first_build) return;
    if (job->stand_ins.are_used) {
        signature->flags |= KB_SIGNATURE_TENSORS;
        signature->refusal = "";
    } else if (job->stand_ins.failure) {
        signature->refusal = kb_format(
            job->arena, "it uses a Tensor, and kernbind's stand-in does not compile the source: %s",
            job->stand_ins.failure);
    }
}

void kb_draft_add_function(kb_interface_draft *draft, kb_signature signature, kb_declared *declared)
{
    kb_arena *arena = draft->job->arena;
    signature.scope =
        kb_copy(arena, signature.name, (size_t)(kb_unqualified(signature.name) - signature.name));
    if (declared) {
        declared->is_built = true;
        signature.unit = declared->unit;
        if (declared->decl->flags & KB_DECL_MEMBER) signature.scope = declared->decl->scope;
        merge(draft, &signature, declared->decl);
        for (const kb_declared *at = kb_map_get(&draft->by_name, signature.name); at; at = at->next)
            if (!(at->decl->flags & KB_DECL_DEFINED) && kb_decls_agree(declared->decl, at->decl))
                merge(draft, &signature, at->decl);
        if ((signature.flags & KB_SIGNATURE_INSTANCE) && !is_function_template(declared->decl))
            inherit_defaults(draft, &signature);
    }
    if (signature.result && !*signature.refusal) settle_refusal(draft->job, &signature);
    if (signature.template_params.count && !signature.result) refuse_unbuilt(&signature);
    KB_APPEND(arena, draft->job->binary.interface.signatures, signature);
}

static void name_type(kb_interface_draft *draft, const char *name, const kb_type *type)
{
    if (kb_set_add(draft->job->arena, &draft->type_names, name))
        KB_APPEND(draft->job->arena, draft->job->binary.interface.types, {name, type});
}

void kb_draft_add_type(kb_interface_draft *draft, const kb_decl *decl, kb_type *type)
{
    if (type->kind != KB_KIND_STRUCT && type->kind != KB_KIND_ENUM) return;
    if (kb_equal(kb_unqualified(type->name), kb_unqualified(decl->name))) type->name = decl->name;
    if (type->kind == KB_KIND_ENUM && decl->bases.count) kb_enum_choose_dtype(type, true);
    name_type(draft, decl->name, type);
}

/* The structs that have a constructor or default member values, of their own or in a base class. */
typedef struct initializers {
    kb_map by_name, by_last_name;
} initializers;

/* Finds structs with initialisers. Bases are matched by unqualified name, so it may find extras. */
static initializers find_initializers(const kb_interface_draft *draft)
{
    kb_arena *arena = draft->job->arena;
    initializers found = {0};
    for (size_t before = SIZE_MAX; before != found.by_name.count;) { /* Until none is added. */
        before = found.by_name.count;
        KB_EACH (at, draft->all) {
            const kb_decl *decl = (*at)->decl;
            bool initializes = decl->flags & KB_DECL_INITIALIZES;
            KB_EACH (base, decl->bases)
                initializes |= kb_map_get(&found.by_last_name, *base) != NULL;
            if (decl->kind != KB_DECL_TYPE || !initializes) continue;
            kb_set_add(arena, &found.by_name, decl->name);
            kb_set_add(arena, &found.by_last_name, kb_unqualified(decl->name));
        }
    }
    return found;
}

static void mark_initialized(const kb_interface_draft *draft, const initializers *all,
                             const char *name, const kb_type *type)
{
    /* Look up an instance by its template's name, which NVRTC gives without namespaces. */
    name = kb_without_arguments(draft->job->arena, name);
    bool is_whole = kb_draft_find(draft, KB_DECL_TYPE, name);
    if (kb_map_get(is_whole ? &all->by_name : &all->by_last_name, name))
        KB_EACH (member, type->members) member->flags |= KB_MEMBER_INITIALIZED;
}

typedef struct type_walk {
    kb_interface_draft *draft;
    initializers initializers;
    kb_map seen;
} type_walk;

static void name_used_types(type_walk *w, const kb_type *type, int depth)
{
    if (!type || depth > KB_MAX_NESTING) return;
    name_used_types(w, type->element, depth + 1);
    if ((type->kind != KB_KIND_STRUCT && type->kind != KB_KIND_ENUM) ||
        (type->flags & KB_TYPE_STATUS))
        return;
    if (!kb_set_add(w->draft->job->arena, &w->seen, type->name)) return;
    if (!strchr(type->name, '(')) name_type(w->draft, type->name, type);
    mark_initialized(w->draft, &w->initializers, type->name, type);
    KB_EACH (member, type->members) name_used_types(w, member->type, depth + 1);
}

static kb_params blank_params(kb_arena *arena, size_t count)
{
    kb_params params = {0};
    while (count--) KB_APPEND(arena, params, {"", NULL, "", "", "", ""});
    return params;
}

void kb_draft_finish(kb_interface_draft *draft)
{
    kb_arena *arena = draft->job->arena;
    KB_EACH (at, draft->all) {
        const kb_decl *decl = (*at)->decl;
        if (!(decl->flags & KB_DECL_DEFINED) ||
            (decl->flags & (KB_DECL_SPECIALIZED | KB_DECL_OF_TEMPLATE)) ||
            kb_decl_is_device_only(decl))
            continue;
        if (((*at)->is_built && !(decl->flags & KB_DECL_TEMPLATE)) || strstr(decl->name, "__kb_"))
            continue;
        kb_signature signature = kb_signature_empty();
        signature.name = signature.full_name = decl->name;
        signature.flags = KB_SIGNATURE_UNBUILT;
        signature.result_spelling = decl->result;
        signature.params = blank_params(arena, decl->params.count);
        signature.template_params = blank_params(arena, decl->template_params.count);
        kb_draft_add_function(draft, signature, *at);
    }
    kb_interface *interface = &draft->job->binary.interface;
    type_walk w = {draft, find_initializers(draft)};
    KB_EACH (named, interface->types)
        mark_initialized(draft, &w.initializers, named->name, named->type);
    KB_EACH (signature, interface->signatures) {
        if (*signature->refusal || (signature->flags & KB_SIGNATURE_TENSORS)) continue;
        name_used_types(&w, signature->result, 0);
        KB_EACH (param, signature->params) name_used_types(&w, param->type, 0);
    }
    KB_EACH (global, interface->globals) name_used_types(&w, global->type, 0);
}

kb_error *kb_require_functions(kb_job *job)
{
    if (job->binary.interface.signatures.count) return NULL;
    const kb_snapshot *snapshot = &job->program->snapshot;
    const char *cause = "it must define a __global__ kernel or a host function";
    KB_EACH (decl, job->outline.decls) {
        const char *condition = kb_outline_condition(&job->outline, decl);
        if (!(decl->flags & KB_DECL_DEFINED) || kb_decl_is_device_only(decl) || !condition)
            continue;
        cause = kb_format(
            job->arena,
            "the likely cause is the guard `%s` around %s (%s:%u); set its macro with defines=",
            condition, decl->name, snapshot->files.items[decl->first->file].path,
            decl->name_token->line);
        break;
    }
    return KB_BUILD_ERROR(KB_BUILD_NO_FUNCTION, "no function was found in %s: %s",
                          snapshot->files.items[0].path, cause);
}
