#pragma once

enum kb_severity { KB_LOG_ERROR = 1, KB_LOG_WARNING = 2 }; /* The values of TensorRT's ILogger. */

/* Writes to TensorRT's logger, or to stderr if there is none. */
void kb_tensorrt_log(kb_severity severity, const char *layer, const char *message) noexcept;
