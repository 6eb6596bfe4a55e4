"""NVIDIA's own runtimes take cualloc's hooks for the driver's functions.

They cannot start on the simulator, so these tests look into their data. Programs that were built
against them also run on the simulator's stand-in.
"""

from pathlib import Path

import pytest

from harness import CACHE, PRELOAD, ROOT, SIM, cmake_setting

SOURCES = ROOT / "tests/handoff"
CALLS = ["cuMemAlloc", "cuMemAllocPitch", "cuMemFree", "cuMemGetInfo"]
NOT_SUPPORTED = 801  # the simulator refuses the driver's private tables


def setting(name):
    return Path(cmake_setting(name) or pytest.skip(f"the toolkit has no {name}"))


def shared_runtime(release):
    """The libcudart of the build's own toolkit, or of one that tools/setup.sh has fetched."""
    if release == "toolkit":
        return setting("CUALLOC_CUDART")
    found = sorted((CACHE / release / "lib").glob("libcudart.so.*"))
    assert found, f"run tools/setup.sh {release}"
    return found[0]


# NVIDIA's package of 11.8 has no static library.
STATIC_RELEASES = ["cuda12", pytest.param("cuda13", marks=pytest.mark.extended)]
RELEASES = ["toolkit", "cuda11", *STATIC_RELEASES]


@pytest.fixture
def compile_c(run, tmp_path):
    def compile_c(source, *options):
        compiler = setting("CMAKE_C_COMPILER")
        run(compiler, "-D_GNU_SOURCE", "-fPIE", "-pie", SOURCES / source, *options, "-ldl")
        return tmp_path / "a.out"

    return compile_c


def linked_to(runtime):
    """With an RPATH, which wins over LD_LIBRARY_PATH and so keeps the stand-in out."""
    return [runtime, f"-Wl,--disable-new-dtags,-rpath,{runtime.parent}"]


def assert_handed_our_hooks(run, probe):
    # With the driver alone it is the driver's own functions that the probe finds.
    for library in [SIM / "libcuda.so.1", PRELOAD]:
        first, *calls = run(probe, sim=True, preload=[library]).stdout.splitlines()
        assert first == f"cudaMalloc {NOT_SUPPORTED}"
        assert calls == [f"{call} {library.name} held" for call in CALLS]


@pytest.mark.parametrize("release", RELEASES)
def test_a_shared_runtime_is_handed_our_hooks(run, compile_c, release):
    assert_handed_our_hooks(run, compile_c("probe.c", *linked_to(shared_runtime(release))))


@pytest.mark.parametrize("release", STATIC_RELEASES)
def test_a_static_runtime_is_handed_our_hooks(run, compile_c, release):
    archive = shared_runtime(release).with_name("libcudart_static.a")
    assert_handed_our_hooks(run, compile_c("probe.c", archive, "-lrt", "-pthread"))


def test_a_program_built_by_nvcc_is_handed_our_hooks(run, tmp_path):
    sources = [SOURCES / "probe.c", SOURCES / "kernel.cu"]
    run(setting("CUALLOC_NVCC"), "-D_GNU_SOURCE", *sources, "-ldl", timeout=600)
    assert "libcudart" not in run("ldd", "a.out").stdout
    assert_handed_our_hooks(run, tmp_path / "a.out")


def test_a_program_built_by_nvcc_runs_on_the_stand_in(run, tmp_path):
    (tmp_path / "main.c").write_text("int use_kernel(void); int main() { return use_kernel(); }")
    sources = ["main.c", SOURCES / "kernel.cu"]
    runtime = ["-cudart=none", "-Xlinker", setting("CUALLOC_CUDART")]
    run(setting("CUALLOC_NVCC"), *sources, *runtime, timeout=600)
    assert run("./a.out", sim=True, preload=True).stdout == "cudaSuccess 42\n"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("route", ["search path", "preload"])
def test_the_stand_in_has_the_abi_of_each_release(run, compile_c, release, route):
    runtime = shared_runtime(release)
    own_headers = setting("CUALLOC_CUDA_INCLUDE")
    headers = own_headers if release == "toolkit" else runtime.parent.parent / "include"
    # The package of 11.8 leaves out the compiler's crt/ folder, which has not changed.
    includes = ["-I", headers, "-I", own_headers]
    if route == "preload":
        program = compile_c("properties.c", *includes, *linked_to(runtime))
        result = run(program, preload=[PRELOAD, SIM / "libcualloc_sim.so"])
    else:
        result = run(compile_c("properties.c", *includes, runtime), sim=True, preload=True)
    major = runtime.name.split(".")[2]
    assert result.stdout == f"{major}: {16 << 30} 8.0 108 1 {40 << 20} 166912 32 7\n"
    assert result.stderr == ""
