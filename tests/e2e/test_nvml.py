"""CUDA's ordinals are matched to NVML's GPUs without asking CUDA, or not at all."""

import sys

import pytest

from harness import PROGRAMS

PROBE = PROGRAMS / "libcualloc_probe_nocuda.so"

# Three GPUs and a MIG instance, under a driver that has only NVML's oldest calls.
NVML = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static char uuids[][48] = {
    "GPU-0a000000-0000-0000-0000-000000000000", "GPU-0b000000-0000-0000-0000-000000000000",
    "GPU-0c000000-0000-0000-0000-000000000000", "MIG-0d000000-0000-0000-0000-000000000000"};
int nvmlInit_v2(void) { return 0; }
char *nvmlErrorString(int error) { return ""; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, char **gpu) { *gpu = uuids[i % 3]; return i >= 3; }
int nvmlDeviceGetHandleByUUID(char *id, char **gpu) { return strcmp(id, *gpu = uuids[3]) != 0; }
int nvmlDeviceGetUUID(char *gpu, char *id, unsigned size) { strcpy(id, gpu); return 0; }
int nvmlDeviceGetMemoryInfo(char *gpu, long *memory) { memset(memory, 0, 24); return 0; }
int nvmlDeviceGetName(char *gpu, char *name, unsigned size) {
    strcpy(name, getenv("UNLIKE") ? gpu : "alike");
    return 0;
}
"""
VISIBLE = "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("env", "cards"),
    [
        ({}, [10, 11, 12]),
        ({VISIBLE: "2, 0"}, [12, 10, -1]),
        ({VISIBLE: "7"}, [-1, -1, -1]),
        ({VISIBLE: ""}, [-1, -1, -1]),
        ({VISIBLE: "MIG-0d000000-0000-0000-0000-000000000000"}, [13, -1, -1]),
        ({"UNLIKE": 1}, [-1, -1, -1]),
        ({"UNLIKE": 1, VISIBLE: "GPU-0c00,GPU-0b"}, [12, 11, -1]),
        ({"UNLIKE": 1, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [10, 11, 12]),
    ],
)
def test_ordinals_follow_the_environment(run, tmp_path, env, cards):
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", "libnvidia-ml.so.1", input=NVML)
    script = "import ctypes; print(list(map(ctypes.CDLL(None).probe_card, range(3))))"
    env = {"LD_LIBRARY_PATH": tmp_path, "CUDA_DEVICE_ORDER": None, **env}
    assert run(sys.executable, "-c", script, preload=[PROBE], env=env).stdout == f"{cards}\n"
