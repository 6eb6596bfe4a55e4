#!/usr/bin/env bash
# Installs what is missing, builds into build/ (or $CUALLOC_BUILD), and runs the tests. No GPU is
# needed.
#
# usage: tools/test.sh [--all] [CMAKE_OPTION...]
#   --all   also test under real PyTorch, in a browser, and the packages (see tools/setup.sh --help)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

part="test"
suites=(tests/e2e)
case ${1-} in
-h | --help) usage && exit ;;
--all) part=all suites=(tests --all) && shift ;;
"" | -D* | -G*) ;;
*) die "unknown option '$1'; see tools/test.sh --help" ;;
esac

CUALLOC_BUILD=$(realpath -m "${CUALLOC_BUILD:-$ROOT/build}")
export CUALLOC_BUILD
cd "$ROOT"

tools/setup.sh "$part"
if [[ $part == all ]]; then
    CUALLOC_TEST_PYTHONS=$(printf '%s\n' "$CACHE"/python-3.*/bin/python | paste -sd:)
    export CUALLOC_TEST_PYTHONS
fi
build "$CUALLOC_BUILD" "$@"
failed=0
ctest --test-dir "$CUALLOC_BUILD" --parallel "$(nproc)" --output-on-failure --no-tests=error ||
    failed=1
"$CACHE/python/bin/python" -m pytest --numprocesses "$(nproc)" --dist loadfile "${suites[@]}"
exit "$failed"
