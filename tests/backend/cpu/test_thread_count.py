"""The CPU back end's thread count follows the container's CPU quota, or KERNBIND_THREADS."""

import pytest

import kernbind as kb
from support.projects import make_library, write

# Preloaded, this shows the process the control groups in $FAKE, and eight processors.
STAND_IN = r"""
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    FILE *fopen(const char *path, const char *mode) {
        char other[4096];
        int is_faked = !strcmp(path, "/proc/self/cgroup") || !strcmp(path, "/proc/self/mountinfo");
        if (is_faked) sprintf(other, "%s%s", getenv("FAKE"), strrchr(path, '/'));
        FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
        return real(is_faked ? other : path, mode);
    }
    int sched_getaffinity(int process, size_t size, char *set) {
        memset(set, 0, size);
        return !(*set = 255);
    }
"""
COUNT = """
    import os, numpy as np, kernbind as kb
    m = kb.load_source("__global__ void k(int *x) { x[blockIdx.x] = 1; }", device="cpu")
    m.k[1, 1]([0])  # This starts the thread that waits for Ctrl-C.
    x, before = np.zeros(4096, "i"), len(os.listdir("/proc/self/task"))
    m.k[x.size, 1](x)
    assert x.all()
    print(len(os.listdir("/proc/self/task")) - before + 1, kb.devices()[-1].limits["processors"])
"""
ONE, TWO = "cgroup cgroup rw,cpuacct,cpu", "cgroup2 cgroup2 rw"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return make_library(tmp_path_factory.mktemp("quota") / "stand_in.so", STAND_IN, "-ldl")


@pytest.mark.parametrize(
    ("group", "root", "kind", "quotas", "setting", "threads"),
    [
        ("0::/", "/", TWO, {".": "150000"}, "", 2),
        ("0::/", "/", TWO, {".": "max"}, "", 8),
        ("0::/a/b", "/", TWO, {"a": "300000", "a/b": "max", "c": "1000"}, "", 3),
        ("0::/a/b", "/", TWO, {"a": "6400000", "a/b": "50000"}, "", 1),
        ("0::/", "/", TWO, {".": "100000"}, "12", 12),
        ("3:cpuset:/\n2:cpu,cpuacct:/pod/a/b", "/pod", ONE, {"a": "400000", "a/b": "-1"}, "", 4),
    ],
)
def test_a_quota(run_python, stand_in, tmp_path, group, root, kind, quotas, setting, threads):
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 0:1 / / rw - ext4 disk rw\n2 1 0:2 {root} {tmp_path}/groups rw shared:4 - {kind}\n"
    )
    for name, quota in quotas.items():
        version_1 = {"cpu.cfs_quota_us": f"{quota}\n", "cpu.cfs_period_us": "100000\n"}
        version_2 = {"cpu.max": f"{quota} 100000\n"}
        write(tmp_path / "groups" / name, version_1 if kind == ONE else version_2)
    found = run_python(COUNT, LD_PRELOAD=stand_in, FAKE=tmp_path, KERNBIND_THREADS=setting)
    assert found == f"{threads} {threads}\n"


@pytest.mark.parametrize("setting", ["0", "-1", "2x", "all", "1025"])
def test_a_setting_that_is_no_count(monkeypatch, setting):
    monkeypatch.setenv("KERNBIND_THREADS", setting)
    with pytest.raises(ValueError, match=f"KERNBIND_THREADS is '{setting}'; it must be a number"):
        kb.load_source("__global__ void k() {}", device="cpu")
