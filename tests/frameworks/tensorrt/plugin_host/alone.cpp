/* A process with no Python: runs a layer from floats to floats on 1, 2, 3, and prints its output.
 * The arguments are the plugin, then a file with each field's name and text on a line each. */
#include <dlfcn.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "host.h"

namespace
{

void *const driver = dlopen("libcuda.so.1", RTLD_NOW);

template <class... Args> bool cuda(const char *name, Args... args)
{
    return driver && !reinterpret_cast<int (*)(Args...)>(dlsym(driver, name))(args...);
}

bool failed(const char *step)
{
    if (step) fprintf(stderr, "%s\n%s", step, host_log());
    return step;
}

} // namespace

int main(int count, char **args)
{
    if (count != 3) return 2;
    alignas(256) static float on_host[1024];
    float *memory = on_host;
    void *gpu;
    if (cuda("cuInit", 0) && cuda("cuDevicePrimaryCtxRetain", &gpu, 0) &&
        !(cuda("cuCtxSetCurrent", gpu) && cuda("cuMemAllocManaged", &memory, sizeof on_host, 1)))
        return 3;
    for (int i = 0; i < 3; i++) memory[i] = static_cast<float>(i + 1);

    std::vector<std::string> lines;
    std::ifstream file(args[2]);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    std::vector<const char *> fields(lines.size() + 1);
    for (size_t i = 0; i < lines.size(); i++) fields[i] = lines[i].c_str();

    host_tensor least{0, 1, {1}}, most{0, 1, {8}}, tensors[2] = {{0, 1, {3}, memory}};
    host_engine *engine;
    int outputs;
    size_t workspace;
    if (failed(host_open(args[1])) ||
        failed(host_build(fields.data(), 1, &least, &most, &engine, &outputs, &workspace)))
        return 1;
    host_shapes(engine, tensors, &tensors[1]);
    tensors[1].data = memory + 64;
    void *context = host_attach(engine);
    if (!context || failed(host_run(engine, context, tensors, memory + 128, nullptr))) return 1;
    cuda("cuCtxSynchronize");
    for (int i = 0; i < tensors[1].shape[0]; i++) printf("%g ", memory[64 + i]);
    host_detach(context);
    host_destroy(engine);
    return 0;
}
