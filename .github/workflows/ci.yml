# The tests on each system, and for a tag such as v0.2.0 a draft release. `.ci/run` has the checks that need more.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  RUST: "1.95.0"
  MATURIN: maturin>=1.9.4,<2

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      # The core's voices are links, which Git for Windows would check out as text.
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@v1
        with:
          toolchain: ${{ env.RUST }}
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: cargo test --release --locked --no-fail-fast
      - name: Install the Python package
        run: |
          python -m pip install "$MATURIN"
          maturin build --release -m bindings/python/Cargo.toml --out wheels
          python -m pip install wheels/*.whl
      - run: PATH=$PWD/target/release:$PATH python -m unittest discover bindings/python/tests

  native:
    name: Binary, C libraries and wheel for ${{ matrix.target }}
    if: github.ref_type == 'tag'
    strategy:
      matrix:
        include:
          # All that is built in these containers runs with glibc 2.28.
          - target: x86_64-unknown-linux-gnu
            os: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
            wheel: --compatibility=manylinux_2_28
            files: melwave libmelwave_c.a libmelwave_c.so
          - target: aarch64-unknown-linux-gnu
            os: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
            wheel: --compatibility=manylinux_2_28
            files: melwave libmelwave_c.a libmelwave_c.so
          - target: aarch64-apple-darwin
            os: macos-15
            files: melwave libmelwave_c.a libmelwave_c.dylib
          - target: x86_64-pc-windows-msvc
            os: windows-2025
            files: melwave.exe melwave_c.lib melwave_c.dll melwave_c.dll.lib
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@v1
        with:
          toolchain: ${{ env.RUST }}
      - run: cargo build --release --locked -p melwave -p melwave-c
      - name: Speak with the binary
        run: target/release/melwave synth universal data/demo/synthetic-02.flac --out speech.wav
      - name: Pack
        env:
          NAME: melwave-${{ github.ref_name }}-${{ matrix.target }}
        run: |
          mkdir dist "$NAME"
          cp LICENSE README.md CHANGELOG.md bindings/c/include/melwave.h "$NAME"
          (cd target/release && cp ${{ matrix.files }} "../../$NAME")
          tar -czf "dist/$NAME.tar.gz" "$NAME"
      - run: pipx run --spec "$MATURIN" maturin build --release -m bindings/python/Cargo.toml --out dist ${{ matrix.wheel }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  npm:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@v1
        with:
          toolchain: ${{ env.RUST }}
          targets: wasm32-unknown-unknown
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm ci
      - run: npm pack
        working-directory: bindings/wasm
      - uses: actions/upload-artifact@v4
        with:
          name: npm
          path: bindings/wasm/*.tgz

  # It uploads to no registry, and so needs no secret but the token that every run gets.
  release:
    needs: [test, native, npm]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
