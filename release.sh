#!/bin/sh
# Writes static binaries and their checksums to a folder (default: dist).
# The same source and Go release give the same bytes, in any folder.
set -eu
mkdir -p "${1:-dist}"
out=$(cd "${1:-dist}" && pwd)
cd "$(dirname "$0")"

for os in linux darwin windows; do
  for arch in amd64 arm64; do
    name=copilot-acp-mcp-bridge-$os-$arch
    [ $os != windows ] || name=$name.exe
    CGO_ENABLED=0 GOOS=$os GOARCH=$arch GOAMD64=v1 GOARM64=v8.0 GOFLAGS='' \
      go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$out/$name" .
  done
done

cd "$out"
if command -v sha256sum >/dev/null; then sum=sha256sum; else sum='shasum -a 256'; fi
$sum copilot-acp-mcp-bridge-* | tee SHA256SUMS
