/* How the frameworks' stand-ins reach the core's tensors: see tensors.h. */
#pragma once

#include "table.h"

extern "C" {
extern const kb_core_table *kb_guest_table;
#ifdef KB_FOR_GPU
kb_guest_launcher kb_guest_launch_step;
#endif
}

namespace __kb
{

inline const kb_guest_tensor_table &tensors() { return *kb_guest_table->tensors; }

/* Returns the `launcher` for an operation that computes. On the CPU the core needs none. */
inline kb_guest_launcher *launcher()
{
#ifdef KB_FOR_GPU
    return kb_guest_launch_step;
#else
    return nullptr;
#endif
}

inline kb_guest_tensor *retained(kb_guest_tensor *tensor)
{
    if (tensor) __atomic_fetch_add(&tensor->refs, 1, __ATOMIC_RELAXED);
    return tensor;
}

/* Keeps a reference to `symbol` in the calling function: see KB_GUEST_LACKS. */
inline void refer_to(const char *symbol) { __asm__ volatile("" : : "r"(symbol)); }

} // namespace __kb

/* At namespace scope, KB_DECLARE_LACK(at__mm) declares that the stand-in lacks at::mm. Then
 * KB_NOTE_LACK(at__mm) in a function makes kernbind refuse all that can reach that function. */
#define KB_DECLARE_LACK(name) extern "C" const char kb_lacks_##name[]
#define KB_NOTE_LACK(name) ::__kb::refer_to(kb_lacks_##name)

/* Begins the definition of a kb_guest_registrar. */
#define KB_REGISTRAR() KB_REGISTRAR_AT(__COUNTER__)
#define KB_REGISTRAR_AT(number) KB_REGISTRAR_AS(number)
#define KB_REGISTRAR_AS(number)                                                                   \
    static void __kb_register_##number();                                                         \
    __attribute__((                                                                               \
        used,                                                                                     \
        section(KB_GUEST_REGISTRARS))) static kb_guest_registrar *const __kb_registrar_##number = \
        __kb_register_##number;                                                                   \
    static void __kb_register_##number()
