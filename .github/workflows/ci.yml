name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:12
      # A crashed child must be reaped, and LeakSanitizer traces its own process.
      options: --init --cap-add SYS_PTRACE
      volumes: ["/mnt:/mnt"] # the larger disk, for two builds of PyTorch
    env:
      XDG_CACHE_HOME: /mnt/cache
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
