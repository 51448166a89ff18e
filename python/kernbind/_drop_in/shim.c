/* The shared library that stands where PyTorch's builder would have put an extension. It asks
 * kernbind to load the bundle beside it. The build defines KB_INIT as the name PyInit_<module>. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `module` is NULL if the library was opened and not imported. */
static int install(void *module)
{
    static const char inside;
    Dl_info self;
    dladdr(&inside, &self);
    PyObject *shipped = PyImport_ImportModule("kernbind._shipped");
    if (!shipped) return -1;
    PyObject *result =
        PyObject_CallMethod(shipped, "install_extension", "NO",
                            PyUnicode_DecodeFSDefault(self.dli_fname), module ? module : Py_None);
    Py_DecRef(shipped);
    Py_DecRef(result);
    return result ? 0 : -1;
}

PyMODINIT_FUNC KB_INIT(void)
{
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)install}, {0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shim", .m_slots = slots};
    return PyModuleDef_Init(&definition);
}

/* torch.ops.load_library opens a library with ctypes, and expects that to register its operators.
 * The dynamic loader's lock is held here, so the work is put off until dlopen has returned. Only
 * the main thread can do that. */
__attribute__((constructor)) static void on_open(void)
{
    if (!Py_IsInitialized()) return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *globals = PyEval_GetGlobals();
    PyObject *caller = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    if (caller && PyUnicode_Check(caller) && !PyUnicode_CompareWithASCIIString(caller, "ctypes")) {
        int is_put_off = syscall(SYS_gettid) == getpid() && !Py_AddPendingCall(install, NULL);
        if (!is_put_off && install(NULL) < 0) PyErr_WriteUnraisable(NULL);
    }
    PyGILState_Release(state);
}
