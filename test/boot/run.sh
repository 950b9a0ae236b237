#!/usr/bin/env bash
# Installs what the real boot needs, builds its images, and runs it in a network namespace with no way out.
# Arguments go to Vitest. "bench [--json]" runs the benchmark instead. See docs/internals/real-boot.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ((EUID != 0)); then
  echo 'The real boot builds a Debian image and makes a network namespace: run it as root.' >&2
  exit 1
fi
.ci/install boot >&2
export BOOT_IMAGES=${BOOT_IMAGES:-$PWD/.cache/boot}
vitest=(unshare --net node_modules/.bin/vitest run --config test/boot/vitest.config.ts)

if [[ ${1-} == bench ]]; then
  test/boot/image/build.sh "$BOOT_IMAGES" bookworm
  export BENCH_REPORT=$BOOT_IMAGES/report BENCH_FORMAT=${2-}
  "${vitest[@]}" --mode bench >&2
  exec cat "$BENCH_REPORT"
fi
test/boot/image/build.sh "$BOOT_IMAGES"
exec "${vitest[@]}" "$@"
