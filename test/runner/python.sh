# shellcheck shell=bash disable=SC2154 # ./dev defines `cache`.
# The two Python environments that ./dev keeps in its cache.

python_tools=$cache/python
python_models=$cache/torch

# from_pypi PREFIX REQUIREMENTS: installs them, unless PREFIX was last given the same.
from_pypi() {
  ! cmp -s "$2" "$1/requirements.txt" || return 0
  PIP_ROOT_USER_ACTION=ignore "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
    --no-compile -r "$2"
  cp "$2" "$1"
}

download_python_tools() {
  require python
  [[ -x $python_tools/bin/python ]] || python3 -m venv --clear "$python_tools"
  from_pypi "$python_tools" lib/python/requirements.txt
}

# PyPI's torch brings gigabytes of CUDA, and this build is 200 MB with all that it needs.
download_models() {
  from_conda_forge "$python_models" bin/torchrun python=3.11 'pytorch=2.13.0=cpu_generic*' pip --no-pyc
  from_pypi "$python_models" lib/python/tests/models/requirements.txt
  "$python_models/bin/python" -c 'import huggingface_hub
huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=[
    "config.json", "generation_config.json", "tokenizer*.json", "vocab.json", "merges.txt",
    "model.safetensors"])'
}

# with_python FOLDER: has that build make the Python package exactly if its tools are there.
with_python() {
  local wanted=
  [[ ! -f $python_tools/requirements.txt ]] || wanted=$python_tools/bin/python
  ! grep -qF "\"name\": \"python\", \"value\": \"$wanted\"" "$1/meson-info/intro-buildoptions.json" || return 0
  ninja -C "$1" --quiet build.ninja >/dev/null || return # An older build does not know the option yet.
  meson setup "$1" --reconfigure -Dpython="$wanted" >/dev/null
}

# build_wheel OUTPUT_FOLDER
build_wheel() {
  local options setup=(--config-settings=setup-args=-Db_ndebug=false) each
  read -ra options <<<"${DEV_MESON_OPTIONS-}"
  for each in "${options[@]}"; do
    [[ $each == -Djava=* ]] || setup+=("--config-settings=setup-args=$each")
  done
  if have mold; then export CC_LD=${CC_LD-mold} CXX_LD=${CXX_LD-mold}; fi
  rm -rf build-wheel/plain
  # With these options the system's Meson writes the commands of build/, which ccache then serves.
  MESON=$(command -v meson) "$python_tools/bin/python" -m pip wheel --quiet --disable-pip-version-check \
    --no-build-isolation --no-deps --config-settings=build-dir=build-wheel "${setup[@]}" \
    --config-settings=compile-args=-j"$jobs" --wheel-dir build-wheel/plain .
  PATH=$python_tools/bin:$PATH packaging/wheel.sh build-wheel/plain/*.whl "$ucx_prefix" "$1"
}
