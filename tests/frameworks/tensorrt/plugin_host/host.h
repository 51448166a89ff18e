/* The C interface of host.cpp. A function that returns text returns the failed step, or NULL. */
#ifndef KB_TESTS_PLUGIN_HOST_H
#define KB_TESTS_PLUGIN_HOST_H

#include <cstddef>
#include <cstdint>

struct host_engine;

struct host_tensor {
    int64_t type, ndim, shape[8];
    void *data;
};

extern "C" {
const char *host_open(const char *path);
const char *host_log(); /* Lines logged since the last call. Each starts with its severity. */
/* `fields` has names and texts in turn, then NULL. Inputs range from `least` to `most`. */
const char *host_build(const char *const *fields, int inputs, const host_tensor *least,
                       const host_tensor *most, host_engine **out, int *out_outputs,
                       size_t *out_workspace);
void host_shapes(const host_engine *engine, const host_tensor *inputs, host_tensor *outputs);
void *host_attach(host_engine *engine);
/* `tensors` are the inputs, then the outputs. */
const char *host_run(const host_engine *engine, void *context, const host_tensor *tensors,
                     void *workspace, void *stream);
void host_detach(void *context);
void host_destroy(host_engine *engine);
}

#endif
