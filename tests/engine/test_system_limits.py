"""The core's reading of its limits, compiled alone and shown made-up trees of system files."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the guard reads Linux's files"),
]

CORE = Path(__file__).resolve().parents[2] / "densecrf_core"
PROGRAM = """
#include <iostream>
#include "system_limits.cpp"
int main(int, char** arguments) {
  const char* root = arguments[1];
  std::cout << (dcrf::memory_limit(root) >> 20) << " " << (dcrf::memory_left(root) >> 20) << " "
            << dcrf::cpu_quota(root);
}
"""
GIB, HELD_MIB, FREE_MIB = 2**30, 100, 8192
NO_V1_LIMIT = 9223372036854771712
V1, V2 = "/memory.limit_in_bytes", "/memory.max"


def mount(kind, top="/", folder="/groups", options="rw"):
    return f"40 36 0:36 {top} {folder} rw,relatime shared:9 - {kind} cgroup {options}\n"


def v1_mount(top="/"):
    return mount("cgroup", top, options="rw,cpu,memory")


# The process's groups, the mounts, and files under /groups. In each the least limit is 1 GiB.
LIMITED = {
    "v2 container": ("0::/", mount("cgroup2"), {V2: GIB}),
    "v2 own": ("0::/a/b:c", mount("cgroup2"), {f"/a{V2}": 2 * GIB, f"/a/b:c{V2}": GIB}),
    "v2 parent": ("0::/a/b", mount("cgroup2"), {f"/a{V2}": GIB, f"/a/b{V2}": "max"}),
    "v1 parent": ("4:cpu,memory:/a/b", v1_mount(), {f"/a{V1}": GIB, f"/a/b{V1}": NO_V1_LIMIT}),
    "v1 container": ("4:memory:/docker/x", v1_mount("/docker/x"), {V1: GIB}),
    "v1 within a container": ("4:memory:/docker/x/a", v1_mount("/docker/x"), {f"/a{V1}": GIB}),
    "v1 escaped name": (r"4:memory:/a\x2db", v1_mount(r"/a\134x2db"), {V1: GIB}),
    "v1 hidden parent": (
        "4:memory:/pod/x",
        v1_mount("/pod/x"),
        {V1: NO_V1_LIMIT, "/memory.stat": f"rss 5\nhierarchical_memory_limit {GIB}"},
    ),
    "both versions": (
        "5:pids:/other\n4:memory:/a\n0::/",
        mount("cgroup2", folder="/groups/unified") + v1_mount(),
        {f"/a{V1}": GIB, f"/other{V1}": 1},
    ),
}
UNLIMITED = {
    "no groups": ("", "", {}),
    "v2": ("0::/a", mount("cgroup2"), {f"/a{V2}": "max", f"/sibling{V2}": GIB}),
    "v1": ("4:memory:/", v1_mount(), {V1: NO_V1_LIMIT}),
    "another group's mount": ("4:memory:/ab", v1_mount("/a"), {V1: GIB}),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (shutil.which("c++") and CORE.is_dir()):
        pytest.skip("needs a C++ compiler and the core's source")
    path = tmp_path_factory.mktemp("guard") / "guard"
    command = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-I", CORE, "-xc++", "-"]
    subprocess.run([*command, "-o", path], input=PROGRAM, text=True, check=True)
    return path


def limits_in(program, root, groups, mounts, limits):
    files = {
        "proc/meminfo": f"MemTotal: {2**24} kB\nMemAvailable: {FREE_MIB * 1024} kB\nSwapFree: 0 kB",
        "proc/self/status": f"RssAnon: {HELD_MIB * 1024} kB",
        "proc/self/cgroup": groups,
        "proc/self/mountinfo": mount("ext4", folder="/") + mounts,
        **{f"groups{path}": value for path, value in limits.items()},
    }
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{content}\n")
    return tuple(map(float, subprocess.check_output([program, root]).split()))


@pytest.mark.parametrize("name", [*LIMITED, *UNLIMITED])
def test_the_least_memory_limit_holds(program, tmp_path, name):
    expected = (1024, 1024 - HELD_MIB) if name in LIMITED else (2**14, FREE_MIB)
    assert limits_in(program, tmp_path, *(LIMITED | UNLIMITED)[name])[:2] == expected


def v1_quota(quota):
    return {"/cpu.cfs_quota_us": quota, "/cpu.cfs_period_us": 50_000}


@pytest.mark.parametrize(
    ("cores", "groups", "mounts", "limits"),
    [
        (1.5, "0::/", mount("cgroup2"), {"/cpu.max": "150000 100000"}),
        (2, "0::/a/b", mount("cgroup2"), {"/a/cpu.max": "200 100", "/a/b/cpu.max": "max 100"}),
        (3, "4:cpu,memory:/docker/x", v1_mount("/docker/x"), v1_quota(150_000)),
        (math.inf, "4:cpu,memory:/", v1_mount(), v1_quota(-1)),
        (math.inf, "4:cpuset:/", mount("cgroup", options="rw,cpuset"), v1_quota(50_000)),
    ],
)
def test_the_least_cpu_quota_holds(program, tmp_path, cores, groups, mounts, limits):
    assert limits_in(program, tmp_path, groups, mounts, limits)[2] == cores
