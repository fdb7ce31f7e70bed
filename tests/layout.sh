#!/usr/bin/env bash
# The tree keeps its layout, and the check can fail: on an upward include, and on a loose file.
set -euo pipefail
check=$(dirname "${BASH_SOURCE[0]}")/../scripts/check-layout
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
mkdir -p "$tree"/{harness/{run,pairing},reports,quantized,reference}

rejects() {
    local said
    said=$("$check" "$tree") && return 1
    grep -F "$1" <<<"$said"
}

"$check"
echo '#include "harness/pairing.h"' >"$tree/harness/run/down.c"
"$check" "$tree"
echo '#include "harness/run.h"' >"$tree/harness/pairing/up.c"
rejects 'harness/pairing/up.c:1: the include of harness/run.h points up'
mv "$tree/harness/pairing/up.c" "$tree/harness/loose.c"
rejects 'harness/loose.c:1: this file belongs to no folder'
