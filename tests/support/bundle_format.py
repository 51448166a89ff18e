"""Reads and writes bundles, following only docs/formats.md and using none of kernbind's code."""

import struct
from types import SimpleNamespace

MASK = 2**64 - 1
FIRST, SECOND = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
HEADER = struct.Struct("<8sIQQQ")


def stir(x):
    x = x * FIRST & MASK
    x = (x ^ x >> 32) * SECOND & MASK
    return x ^ x >> 29


def checksum(data):
    lanes = [FIRST, SECOND, stir(len(data) + 1), MASK]
    for words in struct.iter_unpack("<4Q", data + bytes(32 - len(data) % 32)):
        lanes = [stir(lanes[i] ^ words[i]) + words[(i + 1) % 4] & MASK for i in range(4)]
    low = high = 0
    for i in range(4):
        low = stir(low + lanes[i] & MASK)
        high = stir(high ^ lanes[3 - i]) + low & MASK
    return low, high


def records(data):
    """Returns each record's magic, version and content."""
    found = []
    while data:
        magic, version, size, *expected = HEADER.unpack_from(data)
        content, data = data[HEADER.size :][:size], data[HEADER.size + size :]
        assert checksum(content) == tuple(expected)
        found.append((magic, version, content))
    return found


def sealed(parts):
    """Joins (magic, version, content) records into a file, with correct checksums."""
    return b"".join(
        HEADER.pack(magic, version, len(content), *checksum(content)) + content
        for magic, version, content in parts
    )


class Reader:
    def __init__(self, data):
        self.data, self.at, self.types = data, 0, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self):
        (byte,) = self.take(1)
        return byte if byte < 128 else byte - 128 + (self.number() << 7)

    def string(self):
        return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1].decode()

    def bytes(self):
        return self.take(self.number())

    def type(self):
        number = self.number()
        self.types = max(self.types, number)
        return number

    def read(self, kind):
        if kind.endswith("[]"):
            return [self.read(kind[:-2]) for _ in range(self.number())]
        if kind not in FIELDS:
            return getattr(self, kind)()
        return SimpleNamespace(**{name: self.read(of) for name, of in fields(kind)})

    def definitions(self):
        found = []
        while len(found) < self.types:
            found.append(self.read("definition"))
        return found


FIELDS = {
    "heading": "name,machine:string identity,code:hash count:number",
    "hash": "low,high:number",
    "binary": "targets:string cuda_version:number needs:string[] "
    "guest_version,table_offset,exports_address:number probed:string[] signatures:signature[] "
    "globals:global[] named_types:named[] imports:import[] types:definitions "
    "cubin,thunks,library:bytes watching:number files:string[] lines:line[] places:place[]",
    "read": "kernel:string param,offset,ways:number",
    "signature": "name,full_name,scope,symbol,doc,location,refusal,result_spelling:string "
    "flags,unit,address,thunk,spill_bytes:number result:type params,template_params:param[] "
    "aliases:string[] imports:number[]",
    "param": "name,spelling,text,default_text,bare_type:string type:type default_probe:number",
    "global": "name,symbol:string type:type flags,address:number",
    "named": "name:string type:type",
    "import": "name:string flags:number",
    "definition": "name:string kind,flags,size,alignment,code,bits,lanes,count:number "
    "element:type members:member[]",
    "member": "name:string type:type offset,bit_offset,bit_size,flags,value:number",
    "line": "address,file,line,column:number",
    "place": "name:string kind,is_per_thread,address,size:number",
}
FIELDS["binary_2"] = FIELDS["binary"] + " texture_reads:read[] inline_namespaces:string[]"
FIELDS["binary_3"] = FIELDS["binary_2"] + " ptx:string[]"


def fields(kind):
    pairs = [field.split(":") for field in FIELDS[kind].split()]
    return [(name, of) for names, of in pairs for name in names.split(",")]


def read(data):
    """Returns the heading and the binaries."""
    parts = []
    for magic, version, content in records(data):
        assert magic == (b"KBBINARY" if parts else b"KERNBIND")
        reader = Reader(content)
        kinds = {1: "binary", 2: "binary_2", 3: "binary_3"}
        parts.append(reader.read(kinds[version] if parts else "heading"))
        assert reader.at == len(content)
    assert parts[0].count == len(parts) - 1
    return parts[0], parts[1:]


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def encoded(kind, value):
    if kind.endswith("[]"):
        return number(len(value)) + b"".join(encoded(kind[:-2], item) for item in value)
    if kind == "definitions":
        return b"".join(encoded("definition", item) for item in value)
    if kind in FIELDS:
        return b"".join(encoded(of, getattr(value, name)) for name, of in fields(kind))
    if kind == "string":
        return value.encode() + b"\0"
    return number(len(value)) + value if kind == "bytes" else number(value)


def write(heading, binaries):
    parts = [(b"KBBINARY", 1, encoded("binary", binary)) for binary in binaries]
    return sealed([(b"KERNBIND", 1, encoded("heading", heading)), *parts])
