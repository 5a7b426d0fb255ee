# shellcheck shell=bash
# Runs two parts of a script side by side. What waits for servers or downloads then costs little time.

# Runs the functions FIRST and SECOND, and fails if either does. The output of SECOND follows that of FIRST.
beside() {
    # The functions see these names too, so they must not hide the caller's.
    local beside_log beside_pids=() beside_status=0
    beside_log=$(mktemp)
    # In the background a function still stops at its first failure, which it would not do before ||.
    "$1" &
    beside_pids+=($!)
    "$2" >"$beside_log" 2>&1 &
    beside_pids+=($!)
    wait "${beside_pids[0]}" || beside_status=1
    wait "${beside_pids[1]}" || beside_status=1
    cat "$beside_log"
    rm -f "$beside_log"
    return $beside_status
}
