# shellcheck shell=bash
# Finds Go, and lints with it. Source it from the root of the checkout.
# shellcheck source=scripts/lib/install.sh
source scripts/lib/install.sh

# Takes the lock, and puts a Go that is new enough for go-zero on PATH.
prepare_go() {
    mkdir -p "$cache"
    exec 9>"$cache/client-go.lock"
    flock 9
    local bin
    if [[ ! $(go version 2>/dev/null) =~ go1\.(2[5-9]|[3-9][0-9]) ]]; then
        bin=$(from_conda go go-nocgo=1.26) || { say "Put Go 1.25 or later, or micromamba, on PATH." && exit 1; }
        PATH=$bin:$PATH
    fi
    export GOWORK=off
}

# lint_go MODULE PATTERN FOLDER...: vets the packages that PATTERN names in MODULE, and checks the folders' format.
lint_go() (
    prepare_go
    local bin unformatted staticcheck=(go run honnef.co/go/tools/cmd/staticcheck@2026.1)
    # Building it takes longer than all the rest.
    ! bin=$(from_conda staticcheck staticcheck=2026.1) || staticcheck=("$bin/staticcheck")
    unformatted=$(gofmt -l "${@:3}")
    [[ -z $unformatted ]] || { say "Run gofmt -w on: $unformatted" && exit 1; }
    cd "$1" || exit
    go vet "$2"
    "${staticcheck[@]}" "$2"
)
