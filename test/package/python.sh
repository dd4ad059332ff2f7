#!/usr/bin/env bash
# usage: test/package/python.sh CHECK WORK
# Installs the Python package in one way, outside the checkout, and uses it. WORK/packages has the
# wheel. PYTHON_TOOLS is the virtual environment of ./dev.
set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
check=$1 work=$2
mkdir -p "$work/$check"
cd "$work/$check"
export FARPOINT_DEVICES=lo PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PIP_QUIET=1

# use_in VENV REQUIREMENT: runs the README's two programs and the command.
use_in() {
  export FARPOINT_RENDEZVOUS=file://$PWD/store
  "$1/bin/pip" install "$2" numpy
  timeout 60 "$1/bin/python" "$source/examples/python/owner.py" >said &
  timeout 60 "$1/bin/python" "$source/examples/python/writer.py"
  wait $!
  [[ $(<said) == 'prefill wrote [1. 1. 1. 1.]' ]]
  "$1/bin/farpoint" --version
}

case $check in
  wheel)
    # The root has Python with what that needs, the C++ run time, and the wheel. It has neither UCX
    # nor rdma-core.
    python=$(realpath "$PYTHON_TOOLS/bin/python")
    standard=$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    mkdir -p root/{dev,proc,sys,tmp,drivers} "root$standard"
    "$PYTHON_TOOLS/bin/pip" install --no-compile --target root/site "$work"/packages/*.whl
    simulator=$source/build/test/device/simulator
    cp -P "$simulator"/lib{cuda,nvidia-ml}.so.1 root/drivers
    libraries=$(ldd "$python" | grep -oP '/\S+(?= \()')
    for name in stdc++.so.6 gcc_s.so.1 z.so.1 {resolv,rt,dl,pthread}.so.; do
      libraries+=" $(ldconfig -p | grep -F "lib$name" | grep -oPm1 '(?<=x86-64\) => |AArch64\) => ).*')"
    done
    # shellcheck disable=SC2086 # The list is split into its paths.
    cp -L --parents "$python" $libraries root
    cp "$source/test/package/clean_root.py" root
    # shellcheck disable=SC2016 # The inner shell expands them.
    unshare --map-root-user --mount sh -ec '
      for folder in /dev /proc /sys "$1"; do mount --rbind "$folder" "root$folder"; done
      exec timeout 120 env -i PYTHONPATH=/site PYTHONDONTWRITEBYTECODE=1 FARPOINT_DEVICES=lo \
        "$(command -v chroot)" root "$2" /clean_root.py' sh "$standard" "$python"
    ;;
  pip-folder)
    python3 -m venv venv
    tar -xf "$work"/packages/farpoint-*.tar.gz --one-top-level=origin --strip-components 1
    use_in venv ./origin
    ;;
  pip-git)
    python3 -m venv venv
    tar -xf "$work"/packages/farpoint-*.tar.gz --one-top-level=origin --strip-components 1
    git -C origin init --quiet
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost commit --quiet -m archive
    use_in venv "git+file://$PWD/origin"
    ;;
  python-3.*)
    micromamba create --yes --quiet --prefix "$PWD/env" --override-channels -c conda-forge \
      "python=${check#python-}" pip
    use_in env "$work"/packages/*.whl
    env/bin/pip install pytest
    cd "$source/lib/python/tests"
    FARPOINT_TEST_SIMULATOR=$source/build/test/device/simulator FARPOINT_TEST_RESULTS='' \
      "$work/$check/env/bin/python" -m pytest -q -p no:cacheprovider --ignore=models
    ;;
  neighbours)
    # This is PyPI's torch, with gigabytes of CUDA. NIXL crashes on import beside conda-forge's.
    python3 -m venv venv
    venv/bin/pip install --no-compile --no-cache-dir "$work"/packages/*.whl torch==2.16.0 \
      "$(grep nixl "$source/bench/peers/requirements.txt")"
    for order in 'farpoint torch nixl_cu12' 'nixl_cu12 torch farpoint' 'torch farpoint nixl_cu12'; do
      # shellcheck disable=SC2016,SC2086 # The inner shell expands it, and each word is a module.
      FARPOINT_RENDEZVOUS=file://$PWD/store unshare --map-root-user --net \
        sh -c 'ip link set lo up && exec timeout 120 "$@"' sh \
        venv/bin/python "$source/test/package/neighbours.py" $order
    done
    ;;
esac
