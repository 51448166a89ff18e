/* The arithmetic operators on array sizes, as written in contracts and in kb_op_infer's results. */
#pragma once

/* python/kernbind/_op/inference.py implements each of these for a framework's symbolic sizes. */
/* clang-format off */
#define KB_SIZE_OPERATORS(X)                                                     \
    X(ADD, "+") X(SUBTRACT, "-") X(MULTIPLY, "*") X(DIVIDE, "//") X(MODULO, "%") \
    X(CDIV, "cdiv") X(MIN, "min") X(MAX, "max")
/* clang-format on */
