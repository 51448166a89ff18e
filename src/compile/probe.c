#include "compile/probe.h"

#include <stdlib.h>

#include "source/lexer.h"

/* Stores the chosen function's address in a variable: on the host, or for NVRTC on the device. */
static const char EXPORT_CHOSEN[] = "#ifdef __CUDACC_RTC__\n__device__\n#endif\n"
                                    "auto " KB_PROBE_INSTANCE " = %s__kb_probe::chosen;\n";
/* Selects an overload: __kb_picker<void(int)>::pick(&f) returns the f that takes an int. */
static const char PICKER[] =
    "template <class> struct __kb_picker;\n"
    "template <class... __A> struct __kb_picker<void(__A...)> { template <class __R>\n"
    "static __host__ __device__ constexpr auto pick(__R (*__f)(__A...)) { return __f; } };\n";

bool kb_template_param_is_type(const kb_param *param)
{
    return kb_name_in(param->text, "class* typename*") && !*param->bare_type;
}

bool kb_type_text_wraps(const char *bare_type, const char *name)
{
    const char *open = strchr(bare_type, '<'), *close = open ? strrchr(open, '>') : NULL;
    if (!close || !*name || close[1 + strspn(close + 1, "*&")]) return false;
    for (const char *at = open; (at = strstr(at + 1, name));)
        if (strchr("<,", at[-1]) && strchr(",>", at[strlen(name)])) return true;
    return false;
}

const char *kb_wrapped_spelling(const kb_param *template_param, kb_dtype dtype)
{
    /* An array of bytes may hold any struct, so prefer the template parameter's default. */
    bool is_bytes = dtype.bits == 8 && kb_dtype_is_integer(dtype);
    return is_bytes && *template_param->default_text ? NULL
                                                     : kb_dtype_spelling(kb_dtype_part(dtype));
}

/* Opens the namespaces of `scope`, and __kb_probe inside them. Returns the closing braces. */
static const char *open_scope(kb_text *text, const char *scope)
{
    kb_text closing = kb_text_new(text->arena);
    for (const char *end; (end = strstr(scope, "::")); scope = end + 2) {
        kb_text_printf(text, "namespace %.*s { ", (int)(end - scope), scope);
        kb_text_put(&closing, "}");
    }
    kb_text_put(text, "namespace __kb_probe {\n");
    kb_text_put(&closing, "}\n");
    return closing.data;
}

/* For a member function, opens a class derived from its class, so that text from its declaration
 * can use the class's names. Returns the derived class's qualifier, or "" for a non-member. */
static const char *open_class(kb_text *text, const kb_signature *signature)
{
    if (!kb_signature_is_member(signature)) return "";
    kb_text_printf(text, "struct __kb_derived : ::%.*s {\n",
                   (int)(kb_unqualified(signature->name) - signature->name) - 2, signature->name);
    return "__kb_derived::";
}

/* Declares the first `count` template parameters, with their own names and the given values, so
 * that text copied from the template's declaration compiles in the probe. */
static void bind_arguments(kb_text *text, const kb_signature *signature,
                           const char *const *arguments, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const kb_param *param = &signature->template_params.items[i];
        const char *value = arguments[i] ? arguments[i] : param->default_text;
        if (!*param->name) continue;
        if (kb_template_param_is_type(param)) {
            kb_text_printf(text, "using %s = %s;\n", param->name, value);
            continue;
        }
        const char *name = param->name, *rest = value + strspn(value, "-0123456789");
        if (rest == value || rest[strspn(rest, "UL")] || strstr(param->text, "auto")) {
            kb_text_printf(text, "static constexpr %s = %s;\n", param->text, value);
            continue;
        }
        /* The cast lets the user pass an integer for an enum parameter. */
        kb_text_printf(text, "static constexpr %s = (decltype(%s))%s;\n", param->text, name, value);
        kb_text_printf(text,
                       "static_assert((unsigned long long)%s == (unsigned long long)%s && "
                       "(%s < decltype(%s)()) == %d, \"%s cannot hold %s\");\n",
                       name, value, name, name, *value == '-', name, value);
    }
}

static void include_for(kb_text *text, const char *code)
{
    if (strstr(code, "half")) kb_text_put(text, "#include <cuda_fp16.h>\n");
    if (strstr(code, "nv_bfloat16")) kb_text_put(text, "#include <cuda_bf16.h>\n");
}

static kb_text begin(kb_arena *arena, const kb_signature *signature, const char *const *arguments)
{
    kb_text text = kb_text_new(arena);
    for (size_t i = 0; i < signature->template_params.count; i++)
        if (arguments[i] && kb_name_in(arguments[i], "half half2 __half* nv_bfloat* __nv_bfloat*"))
            include_for(&text, arguments[i]);
    return text;
}

static kb_probe finished(const kb_text *text, size_t unit)
{
    return (kb_probe){kb_with_ascii_names(text->arena, text->data, '\\'), unit};
}

kb_probe kb_probe_instance(kb_arena *arena, const kb_signature *unbuilt,
                           const char *const *arguments, bool overloaded)
{
    const kb_params *params = &unbuilt->template_params;
    size_t given = params->count; /* Trailing defaults are left to the compiler. */
    while (given && !arguments[given - 1]) given--;

    kb_text text = begin(arena, unbuilt, arguments), name = kb_text_new(arena),
            types = kb_text_new(arena);
    const char *closing = open_scope(&text, unbuilt->scope);
    bool uses_text = overloaded; /* Avoid open_class if possible: the class may be final. */
    for (size_t i = 0; i < given; i++)
        uses_text |= !arguments[i] || !kb_template_param_is_type(&params->items[i]);
    const char *in = uses_text ? open_class(&text, unbuilt) : "";
    bind_arguments(&text, unbuilt, arguments, overloaded ? params->count : given);
    bool is_template = params->count || unbuilt->variadic;
    kb_text_printf(&name, "&::%s%s", unbuilt->name, is_template ? "<" : "");
    for (size_t i = 0; i < given; i++) {
        const kb_param *param = &params->items[i];
        kb_text_printf(&name, "%s%s%s", i ? ", " : "", *param->name ? in : "",
                       *param->name   ? param->name
                       : arguments[i] ? arguments[i]
                                      : param->default_text);
    }
    if (is_template) kb_text_put(&name, ">");
    KB_EACH (param, unbuilt->params)
        kb_text_printf(&types, "%s%s", types.size ? ", " : "", param->text);
    if (overloaded) kb_text_printf(&text, "using __kb_function = void(%s);\n", types.data);
    kb_text_printf(&text, "%s%s", *in ? "};\n" : "", overloaded ? PICKER : "");
    kb_text_printf(&text, "constexpr auto chosen = %s(%s);\n%s",
                   overloaded ? kb_format(arena, "__kb_picker<%s__kb_function>::pick", in) : "",
                   name.data, closing);
    kb_text_printf(&text, EXPORT_CHOSEN, unbuilt->scope);
    return finished(&text, unbuilt->unit);
}

kb_probe kb_probe_spelling(kb_arena *arena, const char *spelling, size_t unit)
{
    size_t size = strlen(spelling), open = size;
    for (int depth = 0; open && spelling[size - 1] == ')';) {
        open--;
        depth += (spelling[open] == ')') - (spelling[open] == '(');
        if (!depth) break;
    }
    kb_text text = kb_text_new(arena);
    if (strstr(spelling, "__half") || strstr(spelling, "__nv_bfloat16"))
        include_for(&text, spelling);
    const char *closing = open_scope(&text, "");
    if (open < size) kb_text_put(&text, PICKER);
    kb_text_printf(&text, "constexpr auto chosen = %s(&%.*s);\n%s",
                   open < size ? kb_format(arena, "__kb_picker<void%s>::pick", spelling + open)
                               : "",
                   (int)open, spelling, closing);
    kb_text_printf(&text, EXPORT_CHOSEN, "");
    return finished(&text, unit);
}

kb_probe kb_probe_default(kb_arena *arena, const kb_signature *declared,
                          const char *const *arguments, const kb_param *param)
{
    kb_text text = begin(arena, declared, arguments);
    const char *closing = open_scope(&text, declared->scope);
    const kb_params *params = &declared->template_params;
    size_t bound = 0;
    while (bound < params->count && !strstr(params->items[bound].text, "...") &&
           (arguments[bound] || *params->items[bound].default_text))
        bound++;
    kb_text_put(
        &text,
        "template <class> struct __kb_value_of;\n"
        "template <class __A> struct __kb_value_of<void(__A)> { using type = __A; };\n"
        "template <class __A> struct __kb_value_of<void(const __A &)> { using type = __A; };\n");
    const char *in = open_class(&text, declared);
    bind_arguments(&text, declared, arguments, bound);
    /* Template parameters from a pack on have no value. Stop outer names standing in for them. */
    for (size_t i = bound; i < params->count; i++)
        if (*params->items[i].name)
            kb_text_printf(&text, "template <class> struct %s;\n", params->items[i].name);
    const char *qualifier = kb_format(arena, "%s__kb_probe::%s", declared->scope, in);
    kb_text_printf(&text,
                   "using __kb_type = __kb_value_of<void(%s)>::type;\n"
                   "static constexpr __kb_type __kb_constant = %s;\n%s%s"
                   "__device__ %s__kb_type " KB_PROBE_VALUE " = %s__kb_constant;\n",
                   param->text, param->default_text, *in ? "};\n" : "", closing, qualifier,
                   qualifier);
    return finished(&text, declared->unit);
}

kb_probe kb_probe_joined(kb_arena *arena, const kb_probe *probes, size_t count)
{
    static const char *const names[] = {"__kb_probe", KB_PROBE_INSTANCE, KB_PROBE_VALUE};
    kb_text text = kb_text_new(arena);
    for (size_t i = 0; i < count; i++) {
        kb_text_printf(&text, "#if " KB_PROBE_UNIT " == %zu\n", probes[i].unit);
        for (size_t n = 0; n < KB_COUNT(names); n++)
            kb_text_printf(&text, "#undef %s\n#define %s %s%zu\n", names[n], names[n], names[n],
                           i + 1);
        kb_text_printf(&text, "%s#endif\n", probes[i].text);
    }
    return (kb_probe){text.data, KB_EVERY_UNIT};
}

size_t kb_probe_number(const char *symbol)
{
    if (!kb_starts_with(symbol, KB_PROBE_INSTANCE)) return SIZE_MAX;
    const char *digits = symbol + strlen(KB_PROBE_INSTANCE);
    size_t size = strspn(digits, "0123456789");
    return size > 6 || digits[size] ? SIZE_MAX : strtoul(digits, NULL, 10);
}

void kb_probe_answer(kb_arena *arena, kb_interface *interface, size_t number, const char *symbol)
{
    while (interface->instances.count <= number) KB_APPEND(arena, interface->instances, "");
    interface->instances.items[number] = symbol;
}
