"""Runs each reader under libFuzzer, and fails if any crashes, hangs or leaks."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import READERS

LONGEST = 1 << 16


def fuzz(build, name, seconds):
    log = build / f"{name}.log"
    command = [build / f"tests/fuzz/fuzz_{name}", build / "inputs" / name]
    command += [f"-max_total_time={seconds}", f"-max_len={LONGEST}", "-timeout=20"]
    command += [f"-artifact_prefix={build}/{name}-", "-print_final_stats=1"]
    with log.open("w") as file:
        failed = subprocess.run(command, stderr=file, check=False).returncode
    text = log.read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)
    if failed or not done:
        print(f"{name}: FAILED, see {log}", *re.findall("SUMMARY.*|.*written to.*", text), sep="\n")
        return False
    print(f"{name}: {int(done[1]):,} inputs in {seconds} s reached {done[2]} edges", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a CMake build with KB_FUZZ")
    parser.add_argument("readers", nargs="*", help=f"of {', '.join(READERS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each")
    args = parser.parse_intermixed_args()
    names = args.readers or list(READERS)
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            inputs = args.build / "inputs" / name  # What a run finds is kept for the next.
            if not inputs.exists():
                seeds = set(READERS[name](Path(scratch)))
                inputs.mkdir(parents=True)
                for seed in seeds:
                    (inputs / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda name: fuzz(args.build, name, args.seconds), names))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
