/* Logs through TensorRT 10 or 11, whose loggers differ. The type of `finder` shows the version. */
#include "adapters/tensorrt/logger.h"

#include <atomic>
#include <cstdio>

#include "adapters/tensorrt/abi.h"
#include "kernbind.h"

namespace
{

std::atomic<void *> finder;

template <class Finder> bool log_through(Finder *found, kb_severity severity, const char *text)
{
    auto *logger = found ? found->findLogger() : nullptr;
    if (logger) logger->log(severity, text);
    return logger;
}

} // namespace

/* Before version 11, `finder` is not an IVersionedInterface. The dynamic_cast is still safe: it
 * reads only the object's type information, and gives null. */
__attribute__((no_sanitize("vptr"))) void kb_tensorrt_log(kb_severity severity, const char *layer,
                                                          const char *message) noexcept
{
    char text[8192];
    snprintf(text, sizeof text, "kernbind: %s: %s", layer, message);
    void *any = finder;
    auto *newer =
        dynamic_cast<nvinfer1::ILoggerFinder *>(static_cast<nvinfer1::IVersionedInterface *>(any));
    auto *older = static_cast<nvinfer1::before_11::ILoggerFinder *>(any);
    if (!(newer ? log_through(newer, severity, text) : log_through(older, severity, text)))
        fprintf(stderr, "%s\n", text);
}

extern "C" KB_API void setLoggerFinder(void *found) { finder = found; }
