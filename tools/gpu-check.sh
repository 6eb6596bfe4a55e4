#!/usr/bin/env bash
# Runs every check that needs a GPU, in under eight minutes. It builds and installs nothing.
#
# usage: tools/gpu-check.sh [--rehearse] [--out DIR] [--only PATTERN]
#   --rehearse   run what can run on the simulator, to check this script; it proves nothing of a GPU
#   --only       run the checks whose names match this regular expression
#   --out DIR    keep the log of each check there (default: a new temporary folder)
#
# First, on any machine with nvcc: cmake --build build --target all gpu-check
# Then bring along tools/, tests/gpu/, and bin/, lib/ and check/ of build/ (or $CUALLOC_BUILD).
# The GPU must be otherwise idle. PYTHON names the interpreter that has PyTorch, CuPy or JAX.
set -uo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

BUDGET_S=460
BUILD=$(realpath -m "${CUALLOC_BUILD:-$ROOT/build}")
CLI=$BUILD/bin/cualloc
PRELOAD=$BUILD/lib/libcualloc.so
CHECK=$BUILD/check
PYTHON=${PYTHON:-python3}
FRAMEWORKS=$ROOT/tests/gpu/frameworks.py
CONFS=(cache:auto sync_on_free:event expandable_segments:True)

rehearsal=false out='' only=. unfinished=0 passed=0 failed=0 skipped=0

# Every command shares one deadline, so that a hang cannot cost the results so far.
limited() {
    local left=$((BUDGET_S - SECONDS))
    ((left > 0)) || { echo "out of time" >&2 && return 1; }
    timeout --kill-after=5 "$((left < $1 ? left : $1))" "${@:2}"
}

# preloaded CONF COMMAND...
preloaded() {
    limited 90 env LD_PRELOAD="$PRELOAD" CUALLOC_CONF="$1" "${@:2}"
}

# check NAME COMMAND...: lines of COMMAND's output that start with "> " are shown if it passes.
check() {
    local log=$out/${1//[^a-zA-Z0-9]/-}.log
    [[ $1 =~ $only ]] || return 0
    if "${@:2}" >"$log" 2>&1; then
        echo "ok    $1"
        sed -n 's/^> /        /p' "$log"
        passed=$((passed + 1))
    elif ((SECONDS >= BUDGET_S)); then
        echo "LATE  $1: out of time; run it with --only"
        unfinished=$((unfinished + 1))
    else
        echo "FAIL  $1"
        tail -n 30 "$log" | sed 's/^/        /'
        failed=$((failed + 1))
    fi
}

skip() {
    [[ $1 =~ $only ]] || return 0
    echo "skip  $1: $2"
    skipped=$((skipped + 1))
}

# on_gpu NAME COMMAND...: a check of which the simulator can show nothing.
on_gpu() {
    if $rehearsal; then skip "$1" "needs a GPU"; else check "$@"; fi
}

# with_module MODULE NAME COMMAND...
with_module() {
    if $rehearsal || "$PYTHON" -c "import importlib.util as u; exit(not u.find_spec('$1'))" 2>/dev/null; then
        on_gpu "${@:2}"
    else
        skip "$2" "$PYTHON has no $1"
    fi
}

# seen_by_cualloc RUN_OPTION... -- COMMAND...: a comparison means nothing unless cualloc took part.
seen_by_cualloc() {
    local dumps
    dumps=$(mktemp -d "$out/dumps-XXXXXX")
    limited 90 "$CLI" run --out "$dumps" "$@" || return
    grep -qE '"requests": ?[1-9]' "$dumps"/*.json || { echo "no allocation was seen" >&2 && false; }
}

# same_results COMMAND...: with each of CONFS it prints just what it prints without cualloc.
same_results() {
    local results conf status=0 jobs=() job
    results=$(mktemp -d "$out/results-XXXXXX")
    limited 90 "$@" >"$results/native" &
    jobs+=($!)
    for conf in "${CONFS[@]}"; do
        seen_by_cualloc --conf "$conf" -- "$@" >"$results/$conf" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    [[ -s $results/native ]] || status=1
    for conf in "${CONFS[@]}"; do diff -u "$results/native" "$results/$conf" || status=1; done
    return "$status"
}

contract() {
    limited 240 "$CHECK/contract" --preload "$PRELOAD" --jobs "$(nproc)" "$@" |
        tee -a "$out/cases.log" |
        sed '/^ok /d; s/^[0-9]* passed/> &/'
}

# Prints the seconds that a command takes.
seconds_of() {
    local TIMEFORMAT=%R
    { time "$@" >&3 2>&3; } 3>&2 2>&1
}

cupti() {
    local plain observed
    plain=$(seconds_of limited 90 "$1") &&
        observed=$(seconds_of seen_by_cualloc --observe -- "$1") &&
        seen_by_cualloc --conf cupti:True -- "$1" &&
        echo "> ${plain} s alone, ${observed} s observed through CUPTI"
}

profiler_beside_cupti() {
    preloaded cache:auto "$PYTHON" "$FRAMEWORKS" profile | grep 'kernels: True' &&
        preloaded cupti:True "$PYTHON" "$FRAMEWORKS" profile | sed 's/^/> with cupti:True, /'
}

sanitizer_sees_overrun() {
    local said
    said=$(preloaded cache:auto compute-sanitizer "$CHECK/static/overrun" 2>&1)
    grep 'Invalid __global__ write' <<<"$said" || { echo "$said" && false; }
}

# A speed target that is missed is reported, and is no failure.
allocation_speed() {
    limited 90 "$1" >"$out/speed-native" &&
        preloaded cache:auto "$1" >"$out/speed-default" &&
        preloaded sync_on_free:event "$1" >"$out/speed-event" || return
    echo "> microseconds for an allocation and its free; the target is 30 times the driver's speed"
    paste "$out"/speed-{native,default,event} | awk '
        BEGIN { printf "> %6s %10s %16s %10s %10s %7s\n", "MiB", "driver", "cudaMallocAsync", "cualloc", "event", "times" }
        { printf "> %6d %10.2f %16.2f %10.2f %10.2f %7.1f %s\n", $1, $2, $3, $5, $8, $2 / $5, ($2 >= 30 * $5 ? "met" : "MISSED") }'
}

step_speed() {
    local plain watched
    plain=$(limited 90 "$PYTHON" "$FRAMEWORKS" step) &&
        watched=$(seen_by_cualloc -- "$PYTHON" "$FRAMEWORKS" step) &&
        awk -v a="$plain" -v b="$watched" 'BEGIN {
            printf "> %d us alone, %d us under cualloc run: %+.1f%%; the target of 2%% is %s\n",
                a, b, 100 * (b / a - 1), (b <= 1.02 * a ? "met" : "MISSED") }'
}

find_device() {
    if $rehearsal; then
        export LD_LIBRARY_PATH=$BUILD/lib/cualloc/sim
        echo "REHEARSAL on the simulator: no result or figure below says anything about a GPU."
        return
    fi
    local device libraries
    device=$("$CHECK/contract" --device 2>&1) ||
        die "no usable GPU here; --rehearse runs what can run on the simulator."$'\n'"  ${device#*: }"
    [[ $device != *simulat* ]] || die "this driver is the simulator; say --rehearse to use it"
    [[ -d $CHECK/static ]] || die "$CHECK/static is missing; build the target gpu-check with nvcc"
    echo "$("$CLI" --version) on $device"

    # The shared runtime, cuBLAS and cuFFT come from a toolkit, or else from NVIDIA's wheels.
    libraries=$("$PYTHON" -c 'import glob, nvidia
print(*(lib for p in nvidia.__path__ for lib in glob.glob(p + "/*/lib")), sep=":")' 2>/dev/null)
    PROGRAM_LIBRARIES=${CUDA_HOME:-/usr/local/cuda}/lib64${libraries:+:$libraries}
}

# program NAME FUNCTION PATH: checks one of tests/gpu, if the libraries that it links are here.
program() {
    local -x LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${PROGRAM_LIBRARIES:-$CHECK}
    local missing
    if [[ $3 == static/* ]] && $rehearsal; then
        skip "$1" "the real runtime needs a GPU"
    elif missing=$(ldd "$CHECK/$3" | grep -m1 'not found'); then
        skip "$1" "${missing//$'\t'/}"
    else
        check "$1" "$2" "$CHECK/$3"
    fi
}

while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --rehearse) rehearsal=true ;;
    --out | --only)
        [[ ${2-} ]] || die "$1 needs a value"
        printf -v "${1#--}" %s "$2"
        shift
        ;;
    *) die "unknown option '$1'; see tools/gpu-check.sh --help" ;;
    esac
    shift
done
for file in "$CLI" "$PRELOAD" "$CHECK/contract"; do
    [[ -f $file ]] || die "$file is missing; see tools/gpu-check.sh --help"
done
unset LD_PRELOAD CUALLOC_CONF
find_device
out=${out:-$(mktemp -d -t cualloc-gpu-check-XXXXXX)}
mkdir -p "$out" || die "cannot make $out"
export CUALLOC_DIR=$out

check "doctor" limited 30 "$CLI" doctor
program "hand-off from the static runtime" same_results static/handoff
program "hand-off from the shared runtime" same_results handoff
check "contract, without cualloc" contract --way native
check "contract, default" contract --way default

program "Thrust sort and scan" same_results static/thrust
program "cuBLAS" same_results static/cublas
program "cuFFT" same_results static/cufft
program "CUDA graph" same_results static/graph
program "two-process IPC" same_results ipc
program "speed of allocation" allocation_speed speed
program "CUPTI" cupti handoff
with_module torch "PyTorch" same_results "$PYTHON" "$FRAMEWORKS" torch
with_module torch "PyTorch on cualloc's pool" \
    same_results env PYTORCH_NO_CUDA_MEMORY_CACHING=1 "$PYTHON" "$FRAMEWORKS" torch
with_module cupy "CuPy" same_results "$PYTHON" "$FRAMEWORKS" cupy
with_module jax "JAX" same_results "$PYTHON" "$FRAMEWORKS" jax
with_module torch "speed of a PyTorch step" step_speed
with_module torch "torch.profiler and CUPTI" profiler_beside_cupti
if has compute-sanitizer; then
    on_gpu "compute-sanitizer" sanitizer_sees_overrun
else
    skip "compute-sanitizer" "it is not installed"
fi

for way in pages event forward; do
    check "contract, $way" contract --way "$way"
done

echo "$passed passed, $failed failed, $unfinished out of time, $skipped skipped," \
    "in $SECONDS s$($rehearsal && echo ", simulated"). Logs: $out"
((failed + unfinished == 0 && passed > 0))
