name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The lab needs Debian 12 and root. The kernel tests need the host's cgroups.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --pid=host
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests build earlier releases from git.
          fetch-depth: 0
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none

      - run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt rust-src
          .ci/run

      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: lab-logs
          path: target/lab-logs
          if-no-files-found: ignore

  # The commands build without the crates that need Linux.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - run: |
          rustup default 1.95
          cargo run --locked --package plimsoll -- assess --example
