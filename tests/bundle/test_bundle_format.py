"""The bundle format: damaged and newer files are refused, and stored ones still open."""

import json

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from kernbind._pickling import library, member
from support import bundle_format
from support.bundles import KERNELS_ONLY, first_item
from support.commands import KERNBIND, stdout_of
from support.loading import source_path
from support.ops import ADD, MAP
from support.paths import STORED

VERSION_1 = STORED / "version_1.kb"


def test_damage_is_refused(tmp_path):
    data, path = VERSION_1.read_bytes(), tmp_path / "damaged.kb"
    starts = np.cumsum([0] + [36 + len(part[2]) for part in bundle_format.records(data)])[:-1]
    places = [*(start + i for start in starts for i in range(40)), *range(0, len(data), 997)]
    variants = [data + b"\0", data + data, *(data[:at] for at in places)]
    variants += [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(ValueError, match="bundle .*damaged.kb: (it is damaged|its format is)"):
            kb.load(path, device="cpu")


def first_type(binary, kind):
    """Returns the number and the definition of the first type of the given kb_kind."""
    return next((i, t) for i, t in enumerate(binary.types, 1) if t.kind == kind)


def pointing_to_itself(binary):
    number, pointer = first_type(binary, 3)
    pointer.element = number


def containing_itself(binary):
    number, struct = first_type(binary, 7)
    struct.members[0].type = number


FORGERIES = {
    "an import that is not listed": lambda b: b.signatures[0].imports.append(len(b.imports)),
    "a scalar of another size": lambda b: setattr(first_type(b, 1)[1], "size", 3),
    "a scalar with no alignment": lambda b: setattr(first_type(b, 1)[1], "alignment", 0),
    "a pointer to nothing": lambda b: setattr(first_type(b, 1)[1], "kind", 3),
    "an unknown kind": lambda b: setattr(first_type(b, 1)[1], "kind", 9),
    "a member outside": lambda b: setattr(first_type(b, 7)[1].members[0], "offset", 1 << 20),
    "a pointer to itself": pointing_to_itself,
    "a struct in itself": containing_itself,
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_right_checksum_over_wrong_content_is_refused(tmp_path, forgery):
    heading, binaries = bundle_format.read(VERSION_1.read_bytes())
    assert bundle_format.write(heading, binaries) == VERSION_1.read_bytes()
    FORGERIES[forgery](binaries[-1])
    (tmp_path / "forged.kb").write_bytes(bundle_format.write(heading, binaries))
    with pytest.raises(ValueError, match="it is damaged: its signatures and types do not fit"):
        kb.load(tmp_path / "forged.kb", device="cpu")


@pytest.mark.parametrize("newer", [0, -1])
def test_a_newer_format_is_refused(tmp_path, newer):
    parts = bundle_format.records(VERSION_1.read_bytes())
    parts[newer] = parts[newer][0], 99, parts[newer][2]
    (tmp_path / "new.kb").write_bytes(bundle_format.sealed(parts))
    with pytest.raises(ValueError, match="its format is version 99.* upgrade"):
        kb.load(tmp_path / "new.kb")


def test_a_newer_systems_bundle_is_refused(tmp_path):
    parts = bundle_format.records(VERSION_1.read_bytes())
    parts = [(*head, content.replace(b"GLIBC_2.", b"GLIBC_9.")) for *head, content in parts]
    (tmp_path / "new.kb").write_bytes(bundle_format.sealed(parts))
    with pytest.raises(kb.Error, match="it needs newer libraries than this system's"):
        kb.load(tmp_path / "new.kb", device="cpu")


def test_what_needs_a_compiler_is_refused():
    with pytest.raises(ValueError, match="already compiled, so defines can have no effect"):
        kb.load(VERSION_1, defines={"N": 1})
    with pytest.raises(kb.Error, match="checks are compiled into the code; load its source"):
        kb.load(VERSION_1, check=True)
    with pytest.raises(ValueError, match="is a bundle, not a source"):
        kb.load([source_path(KERNELS_ONLY), VERSION_1])


def test_inspecting_runs_no_code(bundle, capfd):
    source = """
        #include <cstdio>
        int printed = puts("constructed") + fflush(stdout);
        template <class T> __global__ void f(T *x) {}
    """
    path = bundle(source, instances=["f<float>"])
    found = json.loads(stdout_of(*KERNBIND, "inspect", path, "--json"))
    assert (found["origin"], found["functions"][0]["instances"]) == ("bundle", ["f<float>"])
    kb.load(path)
    assert capfd.readouterr().out == "constructed\n"


def test_version_1_still_opens(device):
    """Never regenerate the stored file: it represents the files that users have."""
    m, x = kb.load(VERSION_1, device=device), np.ones(1, "f")
    m.bias[...] = 0.5, 0
    m.affine[1, 1](x)
    assert m.add.op(ADD)(x, m.scale.op(MAP)(x)).tolist() == [9.5]
    assert (first_item(m.tiles.fill), m.calls[...], m.Mode.Negate) == (4, 1, 1)
    assert m.add.op(ADD)._name.startswith("add_b98794dd61765301")


# This source, built for sm_75 and its PTX. Version 1 is from the first release, with CUDA 13.
# Version 3 was built with CUDA 12.0.
#     __device__ int calls;
#     __global__ void add(int *x, int step) { *x += step, calls++; }
#     void launch(int *x, int threads, int shared) { add<<<1, threads, shared>>>(x, 10); }
STORED_LAUNCHERS = {version: STORED / f"launcher_{version}.kb" for version in (1, 3)}


@pytest.mark.parametrize("version", STORED_LAUNCHERS)
def test_a_stored_launcher_still_opens(version):
    (binary,) = bundle_format.read(STORED_LAUNCHERS[version].read_bytes())[1]
    assert binary.guest_version == version
    assert {"add", "launch"} <= set(build(None, STORED_LAUNCHERS[version], arch="sm_75"))


@pytest.mark.gpu
@pytest.mark.parametrize("version", STORED_LAUNCHERS)
def test_a_stored_launcher_still_runs(version):
    m, x = kb.load(STORED_LAUNCHERS[version], device="cuda"), [0]
    m.add[1, 1](x, 1)
    m.launch(x, 1, 50_000)
    with pytest.raises(kb.DeviceError, match="has 2000 threads"):
        m.launch([0], 2000, 0)
    assert (x, m.calls[...]) == ([11], 2)


def test_a_stored_extension_still_runs(device):
    """Never regenerate extension_4.kb, which has guest version 4. `center` subtracts each row's
    mean in a kernel, and returns it too. `Next` is a TensorFlow op that adds `step` in a kernel."""
    m, x = kb.load(STORED / "extension_4.kb", device=device), np.float32([[1, 2, 6], [0, 0, 3]])
    for center in m.center, m.center.op("x[n, d] -> y[n, d], mean[n]"):
        assert [each.tolist() for each in center(x)] == [[[-2, -1, 3], [-1, -1, 2]], [3, 1]]
    with pytest.raises(kb.DeviceError, match="x must be a matrix"):
        m.center(x[0])
    assert m.next(np.int32([4, 7]), step=2).tolist() == [6, 9]


def test_in_each_framework(xp):
    scale = kb.load(VERSION_1, device=xp.device).scale.op(MAP)
    assert xp.list(scale(xp.array([1, 2]))) == [2, 4]


def test_a_stored_bundle_with_ptx_for_the_cpu_still_runs():
    """Its source is tests/backend/cpu/sources/bounds.cu."""
    path = STORED / "emulated_3.kb"
    assert [version for _, version, _ in bundle_format.records(path.read_bytes())] == [1, 3]
    (binary,) = bundle_format.read(path.read_bytes())[1]
    assert (binary.targets, len(binary.ptx)) == ("cpu", 1)
    m, y = kb.load(path), [9]
    m.read_fresh(y, 1, True)
    m.store_in_table[1, 1](2)
    assert (y, m.table[...].tolist()) == ([1], [0, 0, 5, 0])
    m.square(product := [0.0], [3.0], 1)
    assert product == [9]
    with pytest.raises(kb.Error, match=r"bounds.cu:\d+: the driver API"):
        m.maybe_use_driver(True)
    with pytest.raises(kb.CheckError, match="unwritten memory at bounds.cu"):
        kb.load(path, check=True).read_fresh(y, 2, False)


def test_a_saved_bundle_of_version_1_still_opens(device):
    data = VERSION_1.read_bytes()
    held = f"{device}\0\0".encode() + bundle_format.number(len(data)) + data + b"\1calls\0\4\1\7"
    assert member(library(bundle_format.sealed([(b"KBLOADED", 1, held)])), "calls")[...] == 7


def test_the_documented_format():
    heading, binaries = bundle_format.read(VERSION_1.read_bytes())
    assert (heading.name, heading.machine) == (KERNELS_ONLY, "x86_64")
    assert [b.targets for b in binaries] == ["sm_80", "compute_80", "x86_64+avx2", "x86_64"]
    for binary in binaries:
        (affine,) = [s for s in binary.signatures if s.name == "affine"]
        members = binary.types[affine.params[1].type - 1].members
        assert [(member.name, member.offset) for member in members] == [("gain", 0), ("offset", 4)]
