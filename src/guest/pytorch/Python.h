/* Enough of Python's header for the empty module that a TORCH_LIBRARY extension defines so that it
 * can be imported. kernbind never calls it. A module with methods does not compile. */
#pragma once

#include <stddef.h>

typedef struct _object PyObject;

struct PyModuleDef {
    int m_base;
    const char *m_name, *m_doc;
    long m_size;
    decltype(nullptr) m_methods, m_slots, m_traverse, m_clear, m_free;
};

#define PyModuleDef_HEAD_INIT 0
#define PyMODINIT_FUNC extern "C" PyObject *

inline PyObject *PyModule_Create(PyModuleDef *) { return nullptr; }
