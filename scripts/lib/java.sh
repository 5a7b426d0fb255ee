# shellcheck shell=bash
# Builds and lints Java. Source it from the root of the checkout.
# shellcheck source=scripts/lib/install.sh
source scripts/lib/install.sh

home=$cache/java
tools=$home/tools-$(digest clients/java/tests/pom.xml)
# Builds and tests are short, so a quick start is worth more than fast code.
quick=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

maven() {
    MAVEN_OPTS="${MAVEN_OPTS:-} ${quick[*]}" mvn --batch-mode --quiet -Dmaven.repo.local="$home/repository" "$@"
}

# Runs COMMAND to fill FOLDER, unless that has been done.
once() {
    local folder=$1 command=$2
    [[ ! -e $folder/.complete ]] || return 0
    command -v javac >/dev/null || debian_packages default-jdk-headless
    command -v mvn >/dev/null || debian_packages maven
    mkdir -p "$home"
    (
        flock 9
        [[ ! -e $folder/.complete ]] || exit 0
        say "Installing into $folder"
        rm -rf "$folder"
        mkdir "$folder"
        "$command" >&2
        touch "$folder/.complete"
    ) 9>"$home/.lock"
}

compile() { javac "${quick[@]/#/-J}" --release 17 -encoding UTF-8 -parameters "$@"; }

# The tools do not depend on Spring Boot, but Maven needs a version of it to read the file that lists them.
boot=${BINSWEEP_TEST_SPRING_BOOT:-4.2.0}
fetch() { maven --file clients/java/tests/pom.xml -Dspring-boot.version="$boot" "$@"; }
fetch_tools() { fetch dependency:copy -DoutputDirectory="$tools"; }

# format_java OPTION... FILE...
format_java() {
    once "$tools" fetch_tools
    java "${quick[@]}" -jar "$tools/format.jar" "$@"
}

# lint_java JARS FILE...: checks the files' format, and compiles them against the folder JARS.
lint_java() {
    local jars=$1
    shift
    format_java --dry-run --set-exit-if-changed "$@"
    output=$(mktemp -d)
    trap 'rm -rf "$output"' EXIT
    # Error Prone is a plugin that uses the compiler's internals.
    compile -J--add-opens=jdk.compiler/com.sun.tools.javac.{api,code,comp,file,main,model,parser,processing,tree,util}=ALL-UNNAMED \
        -XDcompilePolicy=simple --should-stop=ifError=FLOW -processorpath "$(printf '%s:' "$tools"/{error,dataflow}*.jar)" \
        -Xplugin:ErrorProne -Xlint:all,-classfile,-path -Werror -cp "$jars/*" -d "$output" "$@"
}
