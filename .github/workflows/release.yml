# A tag such as v1.2.3 builds the wheels and both images, and attaches them to a draft release.
# Started by hand, it only builds them. cibuildwheel's settings are in pyproject.toml.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  source:
    name: Source and plain wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build
        env:
          CC: "false" # uncompiled, for the platforms that have no wheel of their own
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: ls "dist/trunkline-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*

  wheels:
    name: Wheels on ${{ matrix.os }}
    needs: source
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install cibuildwheel==4.2.0
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*

  images:
    name: Images for ${{ matrix.arch }}
    needs: source
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: amd64, os: ubuntu-24.04 }
          - { arch: arm64, os: ubuntu-24.04-arm }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          docker build -f deploy/Dockerfile -t trunkline --target server .
          docker build -f deploy/Dockerfile -t trunkline-emulator --target emulator .
      - name: Pass a message through each
        timeout-minutes: 3
        run: |
          for image in trunkline trunkline-emulator; do
            docker run -d --name "$image" "$image"
            until [ "$(docker inspect -f '{{.State.Health.Status}}' "$image")" = healthy ]; do
              sleep 1
            done
            docker exec "$image" trunkline queue create orders
            docker exec "$image" trunkline send orders hello
            docker exec "$image" trunkline receive orders | grep hello
          done
      - name: Save
        shell: bash # for pipefail
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          mkdir dist
          for image in trunkline trunkline-emulator; do
            docker save "$image" | gzip >"dist/$image-image-$ARCH.tar.gz"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: images-${{ matrix.arch }}
          path: dist/*

  release:
    name: Draft the release
    if: github.event_name == 'push'
    needs: [source, wheels, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
