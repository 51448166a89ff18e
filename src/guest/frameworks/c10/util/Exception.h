/* Stand-in that makes TORCH_CHECK and TORCH_INTERNAL_ASSERT work without linking PyTorch. */
#include_next <c10/util/Exception.h>

#if !defined(KB_LINKS_PYTORCH) && !defined(KB_C10_EXCEPTION_H) && defined(TORCH_CHECK)
#define KB_C10_EXCEPTION_H

#include <stdexcept>
#include <string>

namespace c10::detail
{

inline void torchCheckFail(const char *, const char *file, uint32_t line, const std::string &text)
{
    throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + text);
}

inline void torchCheckFail(const char *function, const char *file, uint32_t line, const char *text)
{
    torchCheckFail(function, file, line, std::string(text));
}

inline void torchInternalAssertFail(const char *function, const char *file, uint32_t line,
                                    const char *condition, const std::string &text)
{
    torchCheckFail(function, file, line, condition + text);
}

inline void torchInternalAssertFail(const char *function, const char *file, uint32_t line,
                                    const char *condition, const char *text)
{
    torchCheckFail(function, file, line, std::string(condition) + text);
}

} // namespace c10::detail

#endif
