name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # Debian, since Ubuntu has Chromium only as a snap. The sandboxes need namespaces and cgroups of their own.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --cgroupns=host
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: apt-get update -qq && apt-get install -qq python3-venv && rustup component add clippy rustfmt
      - run: .ci/run

  other-builds:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --component clippy && rustup default 1.95
      - run: cargo install --locked cargo-deny@0.19.0 cargo-machete@0.9.1
      - run: .ci/other-builds
