# Shared by the scripts in this folder. Moves to the project's root and puts .venv first on the PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH="$PWD/.venv/bin:$PATH"
# With one name for the compiler, ccache compiles ONNX once for all build folders.
export CXX=${CXX:-c++}

apt_install() {
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>&1) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update --quiet --quiet
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --quiet --no-install-recommends "${missing[@]}"
}

# Python compiles the few modules that are used when it first loads them.
pip_install() {
  pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# conda_create FOLDER ARGUMENT...: makes an environment from conda-forge, unless it is there.
conda_create() {
  [[ -d $1 ]] || micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

install_build_tools() {
  apt_install ca-certificates ccache cmake g++ lld ninja-build python3-dev python3-venv libcli11-dev libfmt-dev \
    libhwy-dev libminizip-dev libprotobuf-dev nlohmann-json3-dev protobuf-compiler zlib1g-dev
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  pip_install 'pip>=23.1' --constraint scripts/requirements.txt nanobind onnx onnxruntime scikit-build-core
}

install_test_tools() {
  install_build_tools
  apt_install libgtest-dev libgmock-dev
  pip_install --requirement scripts/requirements.txt
}

# Builds in build/, so that a second run compiles only what has changed. Arguments go to pip.
install_onnxfit() {
  install_build_tools
  echo "Building onnxfit. The first time, this takes about 5 minutes on two cores."
  CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) pip install --quiet --disable-pip-version-check --no-build-isolation \
    -Cbuild-dir=build "$@" .
}

# Shows what fails or is skipped, and the totals.
run_unit_tests() {
  ctest --test-dir "$@" --parallel "$(nproc)" --output-on-failure --no-tests=error |
    sed --regexp-extended '/^ *Start +[0-9]+:| Passed +[0-9.]+ sec$/d'
}
