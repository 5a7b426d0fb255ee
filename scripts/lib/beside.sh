# shellcheck shell=bash
# Runs two parts of a script side by side. What waits for servers or downloads then costs little time.

# Runs the functions FIRST and SECOND, and fails if either does. The output of SECOND follows that of FIRST.
beside() {
    local log first second status=0
    log=$(mktemp)
    # In the background a function still stops at its first failure, which it would not do before ||.
    "$1" &
    first=$!
    "$2" >"$log" 2>&1 &
    second=$!
    wait $first || status=1
    wait $second || status=1
    cat "$log"
    rm -f "$log"
    return $status
}
