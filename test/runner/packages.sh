# shellcheck shell=bash disable=SC2154 # ./dev defines `cache` and `die`.
# The Debian packages that each kind of work needs, and how ./dev installs them.

have() { command -v "$1" >/dev/null; }

# Formatting differs between versions of LLVM, so use 16 wherever the distribution has it.
llvm=
if have clang-format-16 || grep -qsE '^VERSION_CODENAME=(bookworm|noble)$' /etc/os-release; then
  llvm=-16
fi

# Each entry is PACKAGE:SIGN. The sign that the package is there is a program or a pkg-config module
# (.pc). Without a sign, dpkg is asked.
declare -A packages=(
  [build]="g++:c++ gcc:cc meson:meson ninja-build:ninja pkg-config:pkg-config python3:python3
    libucx-dev:ucx.pc libhwloc-dev:hwloc.pc libspdlog-dev:spdlog.pc libcli11-dev:CLI11.pc
    nlohmann-json3-dev:nlohmann_json.pc catch2:catch2.pc zlib1g-dev:zlib.pc
    libcurl4-openssl-dev:libcurl.pc libhiredis-dev:hiredis.pc libevent-dev:libevent_openssl.pc
    libssl-dev:libcrypto.pc libexpat1-dev:expat.pc libibverbs-dev:libibverbs.pc
    default-jdk-headless:javac junit5:
    valgrind:valgrind.pc libhwloc-plugins: ibverbs-providers: ccache: mold:"
  [tests]="iproute2:ip nftables:nft util-linux:unshare ucx-utils:ucx_perftest redis-tools: etcd-server:etcd
    etcd-client:etcdctl redis-server:redis-server curl:curl openssl:openssl
    prometheus:promtool"
  [python]="python3-venv: python3-dev:"
  [bench]="ucx-utils:ucx_perftest"
  [peers]="iproute2:ip util-linux:unshare python3-venv: libcurl4: libibverbs1: libnuma1:"
  [package]="dpkg-dev:dpkg-shlibdeps git:git"
  [consumers]="cmake:cmake maven:mvn man-db:man util-linux:setpriv clang$llvm:clang++$llvm"
  [lint]="clang-format$llvm:clang-format$llvm shellcheck:shellcheck flake8:"
  [sanitizers]="clang$llvm:clang++$llvm libclang-rt$llvm-dev: llvm$llvm:llvm-symbolizer$llvm"
  [guest]="qemu-system-x86:qemu-system-x86_64 busybox-static: cpio:cpio kmod:modprobe xz-utils:xz
    iproute2:rdma"
)

# Installing these would start a service, so they are unpacked into the cache instead.
# redis-server is a link to a program of redis-tools.
declare -A unpacked=([etcd-server]=etcd-server [redis-server]="redis-server redis-tools"
  [prometheus]=prometheus)
PATH=$PATH:/usr/sbin:/sbin:$cache/servers/usr/bin

is_present() {
  case $2 in
    '') ! have dpkg-query || [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$1" 2>&1) == installed* ]] ;;
    *.pc) have pkg-config && pkg-config --exists "${2%.pc}" ;;
    *) have "$2" ;;
  esac
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || die "there is no sudo; run this as root: $*"
    sudo "$@"
  fi
}

unpack() (
  downloads=$(mktemp -d)
  trap 'rm -rf "$downloads"' EXIT
  cd "$downloads" || exit
  apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@"
  mkdir -p "$cache/servers"
  for deb in ./*.deb; do dpkg -x "$deb" "$cache/servers"; done
)

# require GROUP...: installs what is missing of those groups of `packages`.
require() {
  local group entry missing=() probes=() install=() servers=()
  for group in "$@"; do
    for entry in ${packages[$group]}; do
      if is_present "${entry%:*}" "${entry#*:}"; then continue; fi
      missing+=("${entry%:*}")
      probes+=("${entry#*:}")
    done
  done
  ((${#missing[@]})) || return 0
  have apt-get || die "please install: ${probes[*]} (in Debian: ${missing[*]})"

  for entry in "${missing[@]}"; do
    if [[ -v unpacked[$entry] ]]; then
      read -ra probes <<<"${unpacked[$entry]}"
      servers+=("${probes[@]}")
    else
      install+=("$entry")
    fi
  done
  echo "dev: missing ${missing[*]}"
  # If one package source is broken, the others may still have all that is needed.
  as_root apt-get -qq update || echo "dev: some package lists are stale" >&2
  if ((${#install[@]})); then
    echo "dev: installing ${install[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends "${install[@]}" >/dev/null
    export DEV_RECONFIGURE=1
  fi
  if ((${#servers[@]})); then
    echo "dev: unpacking ${servers[*]} into $cache/servers"
    unpack "${servers[@]}"
  fi
}
