# shellcheck shell=bash disable=SC2034
# What the scripts in this directory share.
set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

# Debian's own interpreter is the one that sees Debian's python3-* packages.
python=${PYTHON:-/usr/bin/python3}

# PostgreSQL refuses to run as root, and the user it runs as instead cannot enter /root.
if [ "$(id -u)" = 0 ]; then
    cache=${BACKFILL_CACHE:-/var/cache/backfill}
elif [ -w "${HOME:-}" ]; then
    cache=${BACKFILL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/backfill}
else
    cache=${BACKFILL_CACHE:-$top/build/cache}
fi

# Where tools/with puts the packages that it does not install.
unpacked=$cache/packages
unpacked_server=$cache/postgresql-15
server_source=$cache/postgresql-15.tar.bz2

use_unpacked_packages() {
    [[ -d $unpacked && $PATH != "$unpacked"/* ]] || return 0
    local usr=$unpacked/usr arch
    arch=$(gcc -print-multiarch)
    export BACKFILL_UNPACKED=$unpacked PATH=$usr/bin:$PATH
    export LD_LIBRARY_PATH=$usr/lib/$arch:$unpacked/lib/$arch${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export C_INCLUDE_PATH=$usr/include:$usr/include/$arch
    export PYTHONPATH=$usr/lib/python3/dist-packages PERL5LIB=$usr/share/perl5
    [ ! -d "$usr/lib/git-core" ] || export GIT_EXEC_PATH=$usr/lib/git-core
}
use_unpacked_packages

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

# Runs a command, and then prints how it went and how long it took.
timed() {
    local name=$1 start=$SECONDS status=0 outcome=passed
    shift
    "$@" || { status=$? outcome=FAILED; }
    echo "--- $name: $outcome in $((SECONDS - start)) s"
    return $status
}

# The directory that holds Debian's PostgreSQL 15 under usr/. Empty, if it is installed.
debian_server_root() {
    if [ -d "$unpacked_server" ]; then
        echo "$unpacked_server"
    elif [ ! -d /usr/include/postgresql/15/server ]; then
        die "PostgreSQL 15's packages are missing: \"tools/with test\" gets them"
    fi
}

# Reads backfill.control, the one source of the version number, from standard input.
extension_version() {
    sed -n "s/^default_version = '\(.*\)'/\1/p"
}

# Usage: conda_create DIRECTORY PACKAGE
conda_create() {
    command -v micromamba > /dev/null ||
        die "$2 comes from conda-forge: install micromamba and put it on PATH"
    say "Installing $2 from conda-forge in $1"
    MAMBA_ROOT_PREFIX=$cache/conda MAMBA_REGISTER_ENVS=false quietly micromamba create --yes \
        --prefix "$1" --override-channels --channel conda-forge "$2"
}
