name: Test all

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: test-all-${{ github.ref }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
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

      # Naming the shell turns `pipefail` on.
      - shell: bash
        run: cargo xtask test all 2>&1 | tee "$RUNNER_TEMP/test.log"

      - name: Show the table in the run's summary
        if: always()
        run: sed -n '/^| suite /,$p' "$RUNNER_TEMP/test.log" >> "$GITHUB_STEP_SUMMARY"

      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: lab-logs
          path: target/lab-logs
          if-no-files-found: ignore
