# Needs the repository variable IMAGE (the image's name, with no tag), and the secrets
# REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  IMAGE: ${{ vars.IMAGE }}

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yaml
    permissions:
      contents: read

  command:
    needs: test
    strategy:
      matrix:
        include:
          # An old distribution's C library lets the command run on newer ones too.
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15-intel, platform: darwin-amd64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Build and pack
        env:
          ARCHIVE: plimsoll-${{ github.ref_name }}-${{ matrix.platform }}.tar.gz
        run: |
          rustup default 1.95
          cargo build --locked --release --package plimsoll
          cp target/release/plimsoll .
          ./plimsoll assess --example
          tar -czf "$ARCHIVE" plimsoll LICENSE-APACHE LICENSE-MIT

      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.platform }}
          path: plimsoll-*.tar.gz

  image:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the versions
        id: check
        run: |
          : "${IMAGE:?set the repository variable IMAGE}"
          version=${GITHUB_REF_NAME#v}
          expect() {
            [[ $2 == "$version" ]] || { echo "::error::$1 is '$2', but the tag is $GITHUB_REF_NAME"; exit 1; }
          }
          expect "The version in Cargo.toml" "$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)"
          expect "The chart's version" "$(yq -r .version deploy/chart/Chart.yaml)"
          expect "The chart's appVersion" "$(yq -r .appVersion deploy/chart/Chart.yaml)"
          echo "version=$version" >> "$GITHUB_OUTPUT"
          # The first part of a name is a registry only if it has a dot or a port.
          if [[ ${IMAGE%%/*} == *[.:]* ]]; then echo "registry=${IMAGE%%/*}" >> "$GITHUB_OUTPUT"; fi

      - uses: docker/setup-buildx-action@v3

      - uses: docker/login-action@v3
        with:
          registry: ${{ steps.check.outputs.registry }}
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_PASSWORD }}

      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ steps.check.outputs.version }}
          build-args: |
            VERSION=${{ steps.check.outputs.version }}
            REVISION=${{ github.sha }}
            SOURCE=${{ github.server_url }}/${{ github.repository }}

  release:
    needs: [command, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Package the chart and the manifests
        run: |
          image=$IMAGE:${GITHUB_REF_NAME#v}
          mkdir dist
          sed -i "s|localhost/plimsoll|$IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          sed "s|localhost/plimsoll:|$IMAGE:|" deploy/plimsoll.yaml > dist/plimsoll.yaml
          for crd in deploy/crds/*.yaml; do echo ---; cat "$crd"; done > dist/crds.yaml
          # Both must name the image that was pushed.
          helm template plimsoll dist/*.tgz --namespace plimsoll-system | grep -F "$image"
          grep -F "$image" dist/plimsoll.yaml

      - uses: actions/download-artifact@v4
        with:
          pattern: command-*
          path: dist
          merge-multiple: true

      - name: List the checksums
        run: cd dist && sha256sum -- * | tee ../SHA256SUMS && mv ../SHA256SUMS .

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if ! gh release view "$GITHUB_REF_NAME" > /dev/null 2>&1; then
            flags=(--verify-tag --generate-notes)
            if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
            gh release create "$GITHUB_REF_NAME" "${flags[@]}"
          fi
          gh release upload "$GITHUB_REF_NAME" dist/* --clobber
