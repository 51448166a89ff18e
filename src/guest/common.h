/* Guest code that both back ends share. Exactly one file in each library includes this header. */
#pragma once

#include <cstdio>
#include <exception>

#include "table.h"

extern "C" {

/* In .data, not .bss, because the core patches this pointer in the file's bytes before loading. */
__attribute__((used, section(".data"))) const kb_core_table *kb_guest_table = nullptr;

/* The linker defines these if the library has the section KB_GUEST_REGISTRARS. */
extern kb_guest_registrar *const __start_kb_registrars[]
    __attribute__((weak, visibility("hidden")));
extern kb_guest_registrar *const __stop_kb_registrars[] __attribute__((weak, visibility("hidden")));

[[noreturn]] void __real_abort();
[[noreturn]] void __real___assert_fail(const char *, const char *, unsigned, const char *);

/* These wrappers end the current call, not the process. They cannot throw: exit() is noexcept. */
#define KB_WRAP_EXIT(name)                                 \
    [[noreturn]] void __real_##name(int status);           \
    void __wrap_##name(int status)                         \
    {                                                      \
        kb_guest_table->escape(KB_GUEST_EXIT, status, ""); \
        __real_##name(status);                             \
    }

KB_WRAP_EXIT(exit)
KB_WRAP_EXIT(_exit)
KB_WRAP_EXIT(_Exit)
KB_WRAP_EXIT(quick_exit)

void __wrap_abort()
{
    kb_guest_table->escape(KB_GUEST_ABORT, 0, "abort() was called");
    __real_abort();
}

void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    char text[1024];
    std::snprintf(text, sizeof text, "%s:%u: assertion `%s` failed", file, line, condition);
    kb_guest_table->escape(KB_GUEST_ASSERT, 0, text);
    __real___assert_fail(condition, file, line, function);
}
}

static void invoke_and_catch(kb_guest_thunk *thunk, void *function, void **args, void *result,
                             const kb_guest_shape * = nullptr)
{
    try {
        thunk(function, args, result);
    } catch (const std::exception &error) {
        kb_guest_table->caught(error.what());
    } catch (const char *text) {
        kb_guest_table->caught(text);
    } catch (...) {
        kb_guest_table->caught("(not a std::exception)");
    }
}
