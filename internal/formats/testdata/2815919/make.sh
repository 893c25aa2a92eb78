#!/usr/bin/env bash
# Makes the two .jsonl files, by running write.go on the code of the commit that
# this folder is named after. Run it under scripts/with-mysql, for an empty database.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git -C "$here/../../../.." archive "$(basename "$here")" | tar -x -C "$work"
cd "$work/examples" # the module that has Fiber
mkdir write && cp "$here/write.go" write
go build -mod=mod -o ../write ./write
../write "$INKAN_TEST_DSN" >"$here/mysql.jsonl"
../write "file:$work/test.db" >"$here/sqlite.jsonl"
