# shellcheck shell=bash disable=SC2034
# What the scripts in this directory share.
set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

# Debian's own interpreter is the one that sees Debian's python3-* packages.
python=${PYTHON:-/usr/bin/python3}

# PostgreSQL refuses to run as root, and the user it runs as instead cannot enter /root.
if [ "$(id -u)" = 0 ]; then
    cache=${BACKFILL_CACHE:-/var/cache/backfill}
else
    cache=${BACKFILL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/backfill}
fi

say() {
    echo "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { say "$output"; return 1; }
}
