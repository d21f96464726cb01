# What ./dev and the scripts behind it share. Nothing here prints on standard output.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON=/usr/bin/python3 # Debian's own, which sees the python3-* packages
CACHE=${TFRD_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tfrd-dev}

OLDEST_GLIBC=2.28 # that the wheel runs on

LIBRARY_PACKAGES=(libcurl4-openssl-dev libexpat1-dev libgif-dev libisal-dev libjansson-dev libjpeg-dev libmsgpack-dev
    libpng-dev libprotobuf-c-dev libssl-dev libuv1-dev libwebp-dev libxxhash-dev zlib1g-dev)
BUILD_PACKAGES=(gcc g++ libc6-dev meson ninja-build pkg-config check protobuf-c-compiler "${LIBRARY_PACKAGES[@]}")
TEST_PACKAGES=(python3-numpy python3-pil python3-protobuf python3-pytest python3-pytest-timeout python3-pytest-xdist
    iproute2 openssl)
WHEEL_PACKAGES=(python3-dev python3-mesonpy python3-pip python3-venv patchelf)

# need PACKAGE...: installs those that are missing.
need() {
    local present missing=() package root=()
    command -v dpkg-query >/dev/null || return 0
    present=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
    for package; do
        [[ $present$'\n' == *"installed $package"$'\n'* && $present != *"not-installed $package"* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}" >&2
    [ "$(id -u)" = 0 ] || root=(sudo)
    local in_turn=(flock -o "$ROOT/dev") # two commands may be installing at once
    "${in_turn[@]}" "${root[@]}" apt-get update -qq >&2
    "${in_turn[@]}" "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
        --no-install-recommends "${missing[@]}" >&2
}

# conda_env NAME PACKAGE...: makes $CACHE/NAME from conda-forge, once for each list of packages.
conda_env() {
    local prefix=$CACHE/$1
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "this command takes $* from conda-forge: install micromamba, then run it again" >&2
        return 1
    fi
    echo "installing $* from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "$@" >&2
    echo "$*" >"$prefix/.packages"
}

need_frameworks() {
    conda_env frameworks python=3.11 pytorch-cpu torchvision lightning transformers accelerate jax tensorflow-cpu \
        ml_dtypes mpich pandas pyarrow pillow python-xxhash pytest pytest-timeout pytest-xdist
}

# The README's packages, and the tools that make a wheel of them. Newer libcurl would bring 30 MB of ICU with it.
need_wheel_tools() {
    local packages
    mapfile -t packages < <(grep -v '^#' "$ROOT/scripts/conda-packages.txt")
    conda_env wheel "${packages[@]}" 'libcurl<8.20' "sysroot_linux-$(uname -m | sed s/x86_64/64/)=$OLDEST_GLIBC" \
        auditwheel patchelf wheel protobuf pillow pytest pytest-timeout
}

# debian_root NAME ARCHITECTURE PACKAGE...: unpacks those packages and what they need into $CACHE/NAME, and runs nothing.
debian_root() {
    local folder=$CACHE/$1 architecture=$2
    shift 2
    [ "$(cat "$folder/.packages" 2>/dev/null)" != "$*" ] || return 0
    need mmdebstrap
    echo "unpacking $* for $architecture into $folder" >&2
    rm -rf "$folder"
    mkdir -p "$CACHE"
    quietly mmdebstrap --variant=extract --architectures="$architecture" --include="$*" bookworm "$folder"
    echo "$*" >"$folder/.packages"
}

need_minio() {
    conda_env minio minio-server rclone
}

# without_network COMMAND...: runs COMMAND in a new network namespace that has only loopback.
without_network() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(--map-root-user)
    unshare "${as_root[@]}" --net sh -c 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"' sh "$@"
}

# build KIND: compiles into build/KIND, and lays out bin/ and python/ there.
build() {
    local dir=$ROOT/build/$1 compiler=() options=(-Dtests=true -Ddebug=true)
    case $1 in
    release) options+=(-Doptimization=3) ;;
    asan) options+=(-Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false) ;;
    tsan) options+=(-Doptimization=1 -Db_sanitize=thread -Db_lundef=false) ;;
    fuzz)
        need clang libclang-rt-dev
        compiler=(CC=clang)
        options=(-Dfuzz=true -Ddebug=true -Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false) ;;
    *) echo "no build is called $1: choose release, asan, tsan or fuzz" >&2; return 2 ;;
    esac
    need "${BUILD_PACKAGES[@]}"
    mkdir -p "$dir/bin" "$dir/python/tfrd"
    (
        flock 9
        [ -f "$dir/build.ninja" ] || quietly env "${compiler[@]}" meson setup "$dir" "$ROOT" "${options[@]}"
        quietly ninja -C "$dir"
        ln -sf ../daemon/tfrd "$dir/bin/tfrd"
        ln -sf "$ROOT"/client/python/tfrd/*.* ../../client/libtfrd.so ../../daemon/tfrd "$dir/python/tfrd/"
    ) 9>"$dir/.lock"
}

# quietly COMMAND...: shows the output only if the command fails or warns.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    [[ $status = 0 && $output != *warning:* ]] || grep -Ev '^\[[0-9]+/[0-9]+\] ' <<<"$output" >&2
    return $status
}

# with KIND COMMAND...: runs COMMAND beside that build's program. Python always loads the release build's library,
# because a sanitised one needs a sanitised interpreter.
with() {
    local dir=$ROOT/build/$1
    shift
    PATH=$dir/bin:$PATH PYTHONPATH=$ROOT/build/release/python${PYTHONPATH:+:$PYTHONPATH} TFRD_BUILD=$dir "$@"
}

# with_sanitizers KIND COMMAND...: the same, set so that a finding ends the program. TSan cannot place its shadow memory
# under the widest address randomisation.
with_sanitizers() {
    local kind=$1
    shift
    [ "$kind" != tsan ] || set -- setarch -R "$@"
    UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 ASAN_OPTIONS=handle_sigbus=0:allocator_may_return_null=1 \
        TSAN_OPTIONS=halt_on_error=1:handle_sigbus=0 with "$kind" "$@"
}

# unit_tests KIND [MESON_TEST_ARG...]
unit_tests() {
    local kind=$1
    shift
    with_sanitizers "$kind" meson test -C "$ROOT/build/$kind" --no-rebuild --print-errorlogs "$@"
}

e2e_tests() {
    local kind=$1
    shift
    [ $# -gt 0 ] || set -- -n auto
    (cd "$ROOT" && with "$kind" "$PYTHON" -m pytest -q "$@")
}

# Debian has promtool only inside the server's package, whose installation would start a service. So it is unpacked.
need_promtool() {
    ! command -v promtool >/dev/null && [ ! -x "$CACHE/promtool/usr/bin/promtool" ] || return 0
    echo "unpacking promtool from Debian's prometheus into $CACHE/promtool" >&2
    mkdir -p "$CACHE/promtool"
    (cd "$CACHE/promtool" && apt-get download -qq prometheus 2>/dev/null && dpkg-deb -x prometheus_*.deb . && rm prometheus_*.deb)
}
