#include "reflect/interface.h"

kb_signature kb_signature_empty(void)
{
    return (kb_signature){"", "", "", "", "", "", "", .result_spelling = ""};
}

bool kb_name_reaches(const kb_interface *interface, const char *written, const char *name)
{
    const char *part = name;
    for (const char *end; (end = strstr(part, "::")); part = end + 2) {
        size_t size = (size_t)(end - name);
        if (!strncmp(written, part, (size_t)(end - part) + 2)) {
            written += end - part + 2;
            continue;
        }
        bool is_inline = false;
        KB_EACH (known, interface->inline_namespaces)
            is_inline |= strlen(*known) == size && !strncmp(*known, name, size);
        if (!is_inline) return false;
    }
    return kb_equal(written, part);
}

const kb_signature *kb_interface_find(const kb_interface *interface, const char *symbol)
{
    KB_EACH (signature, interface->signatures)
        if (*symbol && kb_equal(signature->symbol, symbol)) return signature;
    return NULL;
}

const kb_signature *kb_interface_instance(const kb_interface *interface, size_t probe)
{
    return probe < interface->instances.count
               ? kb_interface_find(interface, interface->instances.items[probe])
               : NULL;
}

static void print_declarator(const char *type, const char *name, kb_text *out)
{
    const char *inner = strstr(type, "(*)");
    size_t split = inner ? (size_t)(inner + 2 - type) : strlen(type);
    kb_text_add(out, type, split);
    if (*name && split && !strchr("*&", type[split - 1])) kb_text_put(out, " ");
    kb_text_printf(out, "%s%s", name, type + split);
}

static void print_params(const kb_params *params, kb_text *out)
{
    KB_EACH (param, *params) {
        if (param != params->items) kb_text_put(out, ", ");
        if (param->type)
            print_declarator(param->spelling, param->name, out);
        else
            kb_text_put(out, param->text);
        if (*param->default_text) kb_text_printf(out, " = %s", param->default_text);
    }
}

const char *kb_signature_text(kb_arena *arena, const kb_signature *signature)
{
    kb_text text = kb_text_new(arena);
    if (signature->template_params.count) {
        kb_text_put(&text, "template <");
        print_params(&signature->template_params, &text);
        kb_text_put(&text, "> ");
    }
    if (signature->flags & KB_SIGNATURE_KERNEL) kb_text_put(&text, "__global__ ");
    print_declarator(signature->result_spelling, signature->full_name, &text);
    kb_text_put(&text, "(");
    print_params(&signature->params, &text);
    kb_text_put(&text, ")");
    return text.data;
}

bool kb_signature_same(const kb_signature *a, const kb_signature *b)
{
    if (!a->result || !b->result || a->params.count != b->params.count) return false;
    if (((a->flags ^ b->flags) & KB_SIGNATURE_KERNEL) || !kb_type_same(a->result, b->result))
        return false;
    for (size_t i = 0; i < a->params.count; i++) {
        const kb_type *x = a->params.items[i].type, *y = b->params.items[i].type;
        if (!kb_type_same(x, y) || ((x->flags ^ y->flags) & KB_TYPE_TO_CONST)) return false;
    }
    return true;
}
