/* The operators on sizes, as contracts and kb_op_infer's trees spell them. */
#pragma once

/* python/kernbind/_op/inference.py applies each of these to a framework's symbols. */
/* clang-format off */
#define KB_SIZE_OPERATORS(X)                                                     \
    X(ADD, "+") X(SUBTRACT, "-") X(MULTIPLY, "*") X(DIVIDE, "//") X(MODULO, "%") \
    X(CDIV, "cdiv") X(MIN, "min") X(MAX, "max")
/* clang-format on */
