/* Every operation that guest code can ask for. Stored bundles depend on the names and arguments.
 *
 * A row has the name, the kinds of the arguments, the function kb_aten_do_NAME that runs it, that
 * function's variant, and flags. Unless a comment says otherwise, the arguments and results are
 * those of PyTorch's operation, in its order. A bool, dtype, device or memory format is an integer.
 *
 *   T  a tensor        i  an integer     I  a list of integers    n  a number
 *   x  T or n          t  text           p  an address            L  an address of `count` tensors
 *   [  a KB_BOX_LIST   ?  after a kind: the argument may also be KB_BOX_NONE
 *
 * KB_OPTIONS are the dtype, device, memory format and `requires_grad` of a new tensor. */
#pragma once

enum {
    KB_IN_PLACE = 1, /* "NAME_" also exists. It changes its first argument, and returns nothing. */
    KB_VIEWS = 2,    /* With KB_IN_PLACE: "NAME_" changes the layout, not the elements. */
    KB_NO_GRADIENT = 4, /* Autograd does not follow the operation. */
    KB_TO_FLOAT = 8,    /* Integers and bools are computed as floats. */
    KB_TO_BOOL = 16,    /* The result is a Bool. */
    KB_AS_BOOL = 32,    /* The operands are first cast to Bool. */
    KB_NOT_BOOL = 64,   /* It refuses Bool, and the next refuses floats. */
    KB_NOT_FLOAT = 128,
    KB_ON_COMPLEX = 256 /* It accepts complex numbers. */
};

#define KB_OPTIONS "i?i?i?i"
#define KB_MAPS(X, name, kinds, function, flags) \
    X(name, kinds, map, KB_STEP_##function, KB_IN_PLACE | (flags))
#define KB_VIEW_IN_PLACE (KB_IN_PLACE | KB_VIEWS)
#define KB_COMPARES (KB_TO_BOOL | KB_NO_GRADIENT)

// clang-format off
#define KB_OPERATIONS(X) \
    /* create.c */ \
    X("empty", "I" KB_OPTIONS, create, KB_LEFT_EMPTY, 0) \
    X("zeros", "I" KB_OPTIONS, create, KB_ZEROED, 0) \
    X("full", "In" KB_OPTIONS, create, KB_FILLED, 0) \
    X("empty_like", "T" KB_OPTIONS, create, KB_LEFT_EMPTY, KB_NO_GRADIENT) \
    X("zeros_like", "T" KB_OPTIONS, create, KB_ZEROED, KB_NO_GRADIENT) \
    X("full_like", "Tn" KB_OPTIONS, create, KB_FILLED, KB_NO_GRADIENT) \
    X("empty_strided", "II" KB_OPTIONS, empty_strided, 0, 0) \
    X("arange", "nnn" KB_OPTIONS, arange, 0, 0) \
    X("linspace", "nni" KB_OPTIONS, linspace, 0, 0) \
    X("eye", "ii" KB_OPTIONS, eye, 0, 0) \
    X("from_blob", "pII?p?p?" KB_OPTIONS, from_blob, 0, 0) /* ..., deleter, its argument */ \
    X("tensor", "pIi" KB_OPTIONS, tensor, 0, 0)            /* host data, sizes, its dtype */ \
    /* strides.c */ \
    X("is_contiguous", "Ti", is_contiguous, 0, 0) \
    X("is_non_overlapping_and_dense", "T", is_dense, 0, 0) \
    X("suggest_memory_format", "T", suggest_format, 0, 0) \
    /* views.c */ \
    X("alias", "T", alias, 0, 0) \
    X("detach", "T", alias, 0, KB_NO_GRADIENT) \
    X("view", "TI", reshape, false, 0) \
    X("reshape", "TI", reshape, true, 0) \
    X("view.dtype", "Ti", view_dtype, 0, KB_NO_GRADIENT) \
    X("view_as_real", "T", view_as_real, 0, 0) \
    X("view_as_complex", "T", view_as_complex, 0, 0) \
    X("flatten", "Tii", flatten, 0, 0) \
    X("unflatten", "TiI", unflatten, 0, 0) \
    X("expand", "TI", expand, 0, 0) \
    X("permute", "TI", permute, 0, 0) \
    X("movedim", "Tii", movedim, 0, 0) \
    X("transpose", "Tii", transpose, 0, KB_VIEW_IN_PLACE) \
    X("t", "T", t, 0, KB_VIEW_IN_PLACE) \
    X("squeeze", "T", squeeze, 0, KB_VIEW_IN_PLACE) \
    X("squeeze.dims", "TI", squeeze, 1, KB_VIEW_IN_PLACE) \
    X("unsqueeze", "Ti", unsqueeze, 0, KB_VIEW_IN_PLACE) \
    X("as_strided", "TIIi?", as_strided, 0, KB_VIEW_IN_PLACE) \
    X("select", "Tii", select, 0, 0) \
    X("slice", "Tii?i?i", slice, 0, 0) \
    X("narrow", "Tiii", narrow, 0, 0) \
    X("diagonal", "Tiii", diagonal, 0, 0) \
    X("unfold", "Tiii", unfold, 0, 0) \
    /* These give one piece of a list, by the position that comes last; or nothing past its end. */ \
    X("unbind", "Tii", unbind, 0, 0) \
    X("chunk", "Tiii", split, true, 0) \
    X("split", "Tiii", split, false, 0) \
    X("split.sizes", "TIii", split_sizes, 0, 0) \
    /* copies.c */ \
    X("contiguous", "Ti", contiguous, 0, 0) \
    X("clone", "Ti?", clone, 0, 0) \
    X("to", "Ti?i?i?i", to, 0, 0) /* dtype, device, memory format, whether always to copy */ \
    X("copy_", "TT", copy, 0, 0) \
    X("out_", "TT", out, 0, 0) /* Resizes an `out` argument, and copies a result into it. */ \
    X("fill_", "Tx", fill, 0, 0) \
    X("zero_", "T", zero, 0, 0) \
    X("resize_", "TIi?", resize, 0, 0) \
    X("set_", "TT", set, 0, KB_NO_GRADIENT) \
    X("item", "T", item, 0, 0) \
    X("cat", "Li", cat, false, 0) \
    X("stack", "Li", cat, true, 0) \
    X("repeat", "TI", repeat, false, 0) \
    X("tile", "TI", repeat, true, 0) \
    X("constant_pad_nd", "TIn", pad, 0, 0) \
    /* operations.c */ \
    X("grad_mode", "i?", grad_mode, 0, 0) /* Sets the mode if one is given, and returns it. */ \
    X("setting", "i", setting, 0, 0) /* Takes a kb_setting. */ \
    X("default_dtype", "", default_dtype, 0, 0) \
    X("requires_grad_", "Ti", requires_grad, 0, KB_NO_GRADIENT) \
    X("detach_", "T", requires_grad, 0, KB_NO_GRADIENT) \
    /* elementwise.c */ \
    X("result_type", "xx", result_type, 0, 0) \
    X("add", "xxn", add, 1, KB_IN_PLACE | KB_ON_COMPLEX) \
    X("sub", "xxn", add, -1, KB_IN_PLACE | KB_ON_COMPLEX | KB_NOT_BOOL) \
    KB_MAPS(X, "mul", "xx", MUL, KB_ON_COMPLEX) \
    KB_MAPS(X, "div", "xx", DIV, KB_ON_COMPLEX | KB_TO_FLOAT) \
    X("div.mode", "xxt?", div_mode, 0, KB_IN_PLACE | KB_NOT_BOOL) \
    KB_MAPS(X, "floor_divide", "xx", FLOOR_DIV, KB_NOT_BOOL) \
    KB_MAPS(X, "remainder", "xx", REMAINDER, KB_NOT_BOOL) \
    KB_MAPS(X, "fmod", "xx", FMOD, KB_NOT_BOOL) \
    X("pow", "xx", pow, 0, KB_IN_PLACE | KB_NOT_BOOL) \
    KB_MAPS(X, "atan2", "xx", ATAN2, KB_TO_FLOAT) \
    KB_MAPS(X, "maximum", "xx", MAX, 0) \
    KB_MAPS(X, "minimum", "xx", MIN, 0) \
    X("clamp_min", "Tx", clamp, 1, KB_IN_PLACE) \
    X("clamp_max", "Tx", clamp, 2, KB_IN_PLACE) \
    X("clamp", "Tx?x?", clamp, 0, KB_IN_PLACE) \
    KB_MAPS(X, "eq", "xx", EQ, KB_COMPARES | KB_ON_COMPLEX) \
    KB_MAPS(X, "ne", "xx", NE, KB_COMPARES | KB_ON_COMPLEX) \
    KB_MAPS(X, "lt", "xx", LT, KB_COMPARES) \
    KB_MAPS(X, "le", "xx", LE, KB_COMPARES) \
    KB_MAPS(X, "gt", "xx", GT, KB_COMPARES) \
    KB_MAPS(X, "ge", "xx", GE, KB_COMPARES) \
    KB_MAPS(X, "bitwise_and", "xx", AND, KB_NOT_FLOAT) \
    KB_MAPS(X, "bitwise_or", "xx", OR, KB_NOT_FLOAT) \
    KB_MAPS(X, "bitwise_xor", "xx", XOR, KB_NOT_FLOAT) \
    X("bitwise_not", "T", not, false, KB_IN_PLACE | KB_NOT_FLOAT) \
    KB_MAPS(X, "logical_and", "xx", AND, KB_COMPARES | KB_AS_BOOL) \
    KB_MAPS(X, "logical_or", "xx", OR, KB_COMPARES | KB_AS_BOOL) \
    KB_MAPS(X, "logical_xor", "xx", XOR, KB_COMPARES | KB_AS_BOOL) \
    X("logical_not", "T", not, true, KB_IN_PLACE | KB_COMPARES | KB_ON_COMPLEX) \
    KB_MAPS(X, "neg", "T", NEG, KB_NOT_BOOL | KB_ON_COMPLEX) \
    KB_MAPS(X, "abs", "T", ABS, KB_NOT_BOOL | KB_ON_COMPLEX) \
    KB_MAPS(X, "sign", "T", SIGN, 0) \
    KB_MAPS(X, "floor", "T", FLOOR, KB_NOT_BOOL) \
    KB_MAPS(X, "ceil", "T", CEIL, KB_NOT_BOOL) \
    KB_MAPS(X, "round", "T", ROUND, KB_NOT_BOOL) \
    KB_MAPS(X, "trunc", "T", TRUNC, KB_NOT_BOOL) \
    KB_MAPS(X, "sqrt", "T", SQRT, KB_TO_FLOAT) \
    KB_MAPS(X, "rsqrt", "T", RSQRT, KB_TO_FLOAT) \
    KB_MAPS(X, "exp", "T", EXP, KB_TO_FLOAT) \
    KB_MAPS(X, "exp2", "T", EXP2, KB_TO_FLOAT) \
    KB_MAPS(X, "expm1", "T", EXPM1, KB_TO_FLOAT) \
    KB_MAPS(X, "log", "T", LOG, KB_TO_FLOAT) \
    KB_MAPS(X, "log2", "T", LOG2, KB_TO_FLOAT) \
    KB_MAPS(X, "log10", "T", LOG10, KB_TO_FLOAT) \
    KB_MAPS(X, "log1p", "T", LOG1P, KB_TO_FLOAT) \
    KB_MAPS(X, "sin", "T", SIN, KB_TO_FLOAT) \
    KB_MAPS(X, "cos", "T", COS, KB_TO_FLOAT) \
    KB_MAPS(X, "tan", "T", TAN, KB_TO_FLOAT) \
    KB_MAPS(X, "asin", "T", ASIN, KB_TO_FLOAT) \
    KB_MAPS(X, "acos", "T", ACOS, KB_TO_FLOAT) \
    KB_MAPS(X, "atan", "T", ATAN, KB_TO_FLOAT) \
    KB_MAPS(X, "tanh", "T", TANH, KB_TO_FLOAT) \
    KB_MAPS(X, "sigmoid", "T", SIGMOID, KB_TO_FLOAT) \
    KB_MAPS(X, "silu", "T", SILU, KB_TO_FLOAT) \
    KB_MAPS(X, "erf", "T", ERF, KB_TO_FLOAT) \
    X("square", "T", square, 0, KB_IN_PLACE | KB_ON_COMPLEX) \
    X("reciprocal", "T", reciprocal, 0, KB_IN_PLACE | KB_ON_COMPLEX | KB_TO_FLOAT) \
    X("relu", "T", relu, 0, KB_IN_PLACE) \
    X("leaky_relu", "Tn", leaky, false, KB_IN_PLACE) \
    X("elu", "Tn", leaky, true, KB_IN_PLACE) /* Takes only `alpha`. */ \
    X("isnan", "T", isnan, 0, KB_COMPARES | KB_ON_COMPLEX) \
    X("isinf", "T", isinf, KB_STEP_EQ, KB_COMPARES) \
    X("isfinite", "T", isinf, KB_STEP_LT, KB_COMPARES) \
    X("where", "Txx", where, 0, 0) \
    X("masked_fill", "TTx", masked_fill, 0, KB_IN_PLACE) \
    /* reduce.c */ \
    X("sum", "TI?ii?", sum, KB_STEP_ADD, KB_ON_COMPLEX) \
    X("mean", "TI?ii?", sum, KB_STEP_DIV, KB_ON_COMPLEX) \
    X("prod", "TI?ii?", sum, KB_STEP_MUL, KB_ON_COMPLEX) \
    X("max", "T", amax, KB_STEP_MAX, 0) \
    X("min", "T", amax, KB_STEP_MIN, 0) \
    X("amax", "TIi", amax, KB_STEP_MAX, 0) \
    X("amin", "TIi", amax, KB_STEP_MIN, 0) \
    X("max.dim", "Tii", max_dim, KB_STEP_MAX, 0) \
    X("min.dim", "Tii", max_dim, KB_STEP_MIN, 0) \
    X("argmax", "Ti?i", argmax, KB_STEP_MAX, KB_NOT_BOOL) \
    X("argmin", "Ti?i", argmax, KB_STEP_MIN, KB_NOT_BOOL) \
    X("any", "TI?i", any, KB_STEP_MAX, 0) \
    X("all", "TI?i", any, KB_STEP_MIN, 0) \
    X("cumsum", "Tii?", scan, KB_STEP_ADD, KB_ON_COMPLEX) \
    X("cumprod", "Tii?", scan, KB_STEP_MUL, KB_ON_COMPLEX) \
    X("equal", "TT", equal, 0, 0) \
    X("allclose", "TTnni", allclose, 0, 0) \
    X("sort", "Tii", sort, true, 0) \
    X("argsort", "Tii", sort, false, 0) \
    X("topk", "Tiii", topk, 0, 0) \
    X("mm", "TT", matmul, 2, KB_NOT_BOOL | KB_ON_COMPLEX) \
    X("bmm", "TT", matmul, 3, KB_NOT_BOOL | KB_ON_COMPLEX) \
    X("mv", "TT", matmul, 1, KB_NOT_BOOL | KB_ON_COMPLEX) \
    X("matmul", "TT", matmul, 0, KB_NOT_BOOL | KB_ON_COMPLEX) \
    X("addmv", "TTTnn", add_product, 1, KB_IN_PLACE) \
    X("addmm", "TTTnn", add_product, 2, KB_IN_PLACE) \
    X("baddbmm", "TTTnn", add_product, 3, KB_IN_PLACE) \
    /* indexing.c. An index is None, "...", an integer, a bool, a slice's tuple or a tensor. */ \
    X("index", "T[", index, 0, 0) \
    X("index_put_", "T[x", index_put, 0, 0) \
    X("index_select", "TiT", index_select, 0, 0) \
    X("index_add", "TiTT", index_add, 0, KB_IN_PLACE) \
    X("gather", "TiT", gather, 0, 0) \
    X("scatter", "TiTx", scatter, KB_STEP_COPY, KB_IN_PLACE) \
    X("scatter_add", "TiTT", scatter, KB_STEP_ADD, KB_IN_PLACE) \
    X("masked_select", "TT", masked_select, 0, 0) \
    X("nonzero", "T", nonzero, 0, 0)
// clang-format on
