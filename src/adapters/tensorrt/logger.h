#pragma once

enum kb_severity { KB_LOG_ERROR = 1, KB_LOG_WARNING = 2 }; /* As in ILogger. */

/* Writes to TensorRT's logger; or to stderr, where it has none. */
void kb_tensorrt_log(kb_severity severity, const char *layer, const char *message) noexcept;
