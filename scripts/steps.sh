# Runs the steps of a check, one after another or side by side. Source it.

step() {
    echo "==> $*" >&2
    "$@"
}

reports=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$reports"' EXIT

# Starts a command that runs beside the next steps, until `finish` prints its report.
beside() {
    local name=$1
    shift
    "$@" >"$reports/$name" 2>&1 &
    echo $! >"$reports/$name.pid"
}

finish() {
    local verdict=0
    echo "==> $1" >&2
    wait "$(cat "$reports/$1.pid")" || verdict=$?
    cat "$reports/$1"
    return "$verdict"
}
