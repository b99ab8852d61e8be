# Debian 12 has the linters' releases and the tools for the macOS cross-compile, so scripts/test leaves nothing out.
name: Linux

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}-${{ github.event_name }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    container:
      image: debian:12
      # The tests mount file systems, pass batches through /dev/shm, and expect orphans to be reaped.
      options: --privileged --shm-size 2g --init
    steps:
      # Without git, the next step would download an archive and not a repository.
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git procps debootstrap
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip cannot install from a shallow repository on disk
      - run: git config --global --add safe.directory '*'
      - name: Build and test
        run: scripts/test
      - name: The long tests
        if: ${{ !cancelled() && (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') }}
        run: scripts/test -m long
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: build/logs
          if-no-files-found: ignore
