# shellcheck shell=bash
# Finds a server's programs, installing them when they are missing.

cache=${BINSWEEP_SERVERS:-${XDG_CACHE_HOME:-$HOME/.cache}/binsweep/servers}
PATH=$PATH:/usr/sbin

say() { printf '%s\n' "$*" >&2; }

# A checksum of the given files and folders.
digest() { find "$@" -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | cksum | cut -d' ' -f1; }

# The folder of the first PROGRAM on PATH whose --version matches PATTERN.
on_path() {
    local program=$1 pattern=$2 path
    while read -r path; do
        if grep -Eq "$pattern" <<<"$("$path" --version 2>&1)"; then
            dirname "$path"
            return
        fi
    done < <(type -ap "$program")
    return 1
}

# The bin folder of a conda-forge environment NAME that holds PACKAGE...
from_conda() {
    local prefix=$cache/$1
    shift
    if [[ ! -e $prefix/.complete ]]; then
        command -v micromamba >/dev/null || return 1
        say "Installing $* from conda-forge into $prefix"
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@" >&2 || return 1
        touch "$prefix/.complete"
    fi
    echo "$prefix/bin"
}

from_debian() {
    command -v apt-get >/dev/null || { say "Cannot install $* without apt-get. Put it on PATH." && return 1; }
    say "Installing $* from Debian's packages"
    local sudo=()
    [[ $EUID == 0 ]] || sudo=(sudo)
    # The policy file keeps the packages from starting system-wide services.
    # shellcheck disable=SC2016
    "${sudo[@]}" sh -ec '
        policy=/usr/sbin/policy-rc.d
        if [ ! -e $policy ]; then
            trap "rm -f $policy" EXIT
            printf "#!/bin/sh\nexit 101\n" >$policy
            chmod +x $policy
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    ' sh "$@" >&2
}

# Installs those of PACKAGE... that are missing.
debian_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    mkdir -p "$cache"
    (flock 9 && from_debian "${missing[@]}") 9>"$cache/.lock"
}

# The folder of PROGRAM, from PATH or else from Debian's PACKAGE...
debian_program() {
    local program=$1
    shift
    command -v "$program" >/dev/null || from_debian "$@" || return 1
    dirname "$(command -v "$program")"
}

locate_rabbitmq() {
    # Debian's wrapper on PATH switches to the rabbitmq user, so look behind it.
    local debian=/usr/lib/rabbitmq/bin bin
    if [[ -x $debian/rabbitmq-server ]]; then
        echo $debian
    elif bin=$(command -v rabbitmq-server); then
        dirname "$bin"
    elif bin=$(from_conda rabbitmq rabbitmq-server); then
        echo "$bin"
    else
        from_debian rabbitmq-server && echo $debian
    fi
}

# They come with a package that would also set up a system-wide server, so it is only unpacked.
locate_mariadb_plugins() {
    local plugins=usr/lib/mysql/plugin prefix=$cache/mariadb-plugins
    [[ ! -e /$plugins/auth_ed25519.so ]] || { echo /$plugins && return; }
    if [[ ! -e $prefix/.complete ]]; then
        from_debian mariadb-server-core || return 1
        mkdir -p "$prefix"
        (cd "$prefix" && apt-get download -qq mariadb-server && dpkg-deb -x ./*.deb . && touch .complete) >&2 || return 1
    fi
    echo "$prefix/$plugins"
}

locate_unlocked() {
    local version=${1#mysql-}
    case $1 in
    mysql-5.7) on_path mysqld 'Ver 5\.7\.' || from_conda "$1" mysql=5.7.20 ;;
    mysql-*) on_path mysqld "Ver $version\\." || from_conda "$1" {mysql-server,mysql-client}="$version" ;;
    mariadb) debian_program mariadbd mariadb-server-core mariadb-client-core ;;
    galera) { [[ -d /usr/lib/galera ]] || from_debian galera-4; } && echo /usr/lib/galera ;;
    faketime) { dpkg -L libfaketime &>/dev/null || from_debian libfaketime; } && dpkg -L libfaketime | grep '/faketime$' ;;
    mariadb-plugins) locate_mariadb_plugins ;;
    redis | sentinel) on_path redis-server . || from_conda redis redis-server || debian_program redis-server redis-server ;;
    valkey) on_path valkey-server . || from_conda valkey valkey-server ;;
    memcached) debian_program memcached memcached ;;
    twemproxy) debian_program nutcracker nutcracker ;;
    memccapable) debian_program memccapable libmemcached-tools ;;
    rabbitmq) locate_rabbitmq ;;
    pt-online-schema-change) debian_program "$1" percona-toolkit ;;
    shellcheck | chromium | prometheus) debian_program "$1" "$1" ;;
    promtool) debian_program promtool prometheus ;;
    docker-compose) on_path docker-compose . || from_conda compose docker-compose ;;
    systemd-analyze) debian_program systemd-analyze systemd ;;
    npm) debian_program npm npm ;;
    helm | kubectl | kube-apiserver | etcd)
        { command -v "$1" >/dev/null && dirname "$(command -v "$1")"; } ||
            from_conda kubernetes {kubernetes-server,kubernetes-client}=1.34 kubernetes-helm etcd
        ;;
    *) say "No such server or tool: $1" && return 2 ;;
    esac
}

# Prints the folder that holds NAME's programs. Tests call this side by side, hence the lock.
locate() {
    mkdir -p "$cache"
    (flock 9 && locate_unlocked "$1") 9>"$cache/.lock"
}
