# Shared by scripts/demo, scripts/test and tests/mac/run. Each function does nothing when its work is already done.
# It runs under bash 3.2, which a Mac has.
set -Eeuo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=$PWD/.venv
export PIP_DISABLE_PIP_VERSION_CHECK=1

say() { printf '==> [%d s] %s\n' "$SECONDS" "$*" >&2; }

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# A command may fail without a word of its own.
report_failure() {
  if [ "$BASH_SUBSHELL" = 0 ]; then say "Stopped, with status $1 from: $2"; fi
}
trap 'report_failure $? "$BASH_COMMAND"' ERR

on_mac() { [ "$(uname)" = Darwin ]; }

install_debian() {
  if dpkg -s "$@" >/dev/null 2>&1; then return; fi
  say "Installing system packages: $*"
  local as_root=
  if [ "$(id -u)" != 0 ]; then as_root=sudo; fi
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

install_homebrew() {
  if ! command -v brew >/dev/null; then
    fail "Homebrew is needed for the build tools. Install it from https://brew.sh, and run this again."
  fi
  if brew list --versions "$@" >/dev/null 2>&1; then return; fi
  say "Installing system packages: $*"
  brew install "$@"
}

# The arguments are further Debian packages.
install_build_tools() {
  if on_mac; then
    install_homebrew cmake ninja cli11 fmt nlohmann-json protozero googletest python3
    export CMAKE_PREFIX_PATH="$(brew --prefix)"
  elif command -v apt-get >/dev/null; then
    install_debian g++ cmake ninja-build python3-dev python3-venv libcli11-dev libfmt-dev nlohmann-json3-dev \
      libprotozero-dev libsqlite3-dev "$@"
  else
    say "No apt or Homebrew: a C++20 compiler, CMake, Ninja and the headers of Python and SQLite must be installed"
  fi
}

# Prints why this Python cannot build torchpulse or install PyTorch, or nothing if it can.
python_fault() {
  local chip=
  if on_mac && [ "$(sysctl -n hw.optional.arm64 2>/dev/null || true)" = 1 ]; then chip=arm64; fi
  "$1" -c '
import platform, sys, sysconfig
if sys.version_info < (3, 10):
    print("is Python %d.%d, and 3.10 or later is needed" % tuple(sys.version_info[:2]))
elif sys.argv[1] and platform.machine() != sys.argv[1]:
    print("is built for Intel, and PyTorch needs one for Apple Silicon")
elif sysconfig.get_config_var("Py_GIL_DISABLED"):
    print("is a free-threaded build, which is not supported")
' "$chip" 2>/dev/null || echo "does not start"
}

# Sets $python. On a Mac, `python3` may be Apple's old one although Homebrew has a newer.
choose_python() {
  local name fault faults= homebrew=
  if [ -n "${PYTHON:-}" ]; then
    set -- "$PYTHON"
  else
    if command -v brew >/dev/null; then homebrew=$(brew --prefix)/bin/python3; fi
    set -- python3 "$homebrew" python3.14 python3.13 python3.12 python3.11 python3.10
  fi
  for name in "$@"; do
    python=$(command -v "$name" || true)
    case $python in "" | "$venv"/*) continue ;; esac
    fault=$(python_fault "$python")
    if [ -z "$fault" ]; then return; fi
    faults="$faults"$'\n'"  $python $fault"
  done
  fail "No suitable Python was found.${faults:- There is no $1 outside $venv.}" \
    "Install Python 3.10 or later, or name one, as in: PYTHON=python3.12 $0"
}

environment_fault() {
  if [ -x "$venv/bin/pip" ]; then python_fault "$venv/bin/python"; else echo "has no pip"; fi
}

# The environment sees the system's packages, so a PyTorch that is already there is not downloaded again.
make_environment() {
  local python fault name=${venv#"$PWD"/}
  fault=$(environment_fault)
  if [ -n "$fault" ]; then
    choose_python
    if [ -e "$venv/pyvenv.cfg" ]; then
      say "Removing $name: its Python $fault"
      rm -rf "$venv"
    fi
    say "Creating $name with $python"
    "$python" -m venv --system-site-packages "$venv"
  elif [ -n "${PYTHON:-}" ]; then
    say "Keeping $name. To make it anew with $PYTHON, delete it"
  fi
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
  install_python 'pip>=22.1' scikit-build-core # an older pip has no --config-settings
}

install_python() {
  local stamp
  stamp=$venv/.installed-$(echo "$@" | cksum | cut -d' ' -f1)
  if [ -e "$stamp" ]; then return; fi
  say "Installing Python packages: $*"
  pip install ${CI:+--quiet} "$@" ||
    fail "pip could not install: $*" "If it found no release for $(python --version), delete $venv and name another Python in PYTHON."
  touch "$stamp"
}

wheel_is_current() {
  [ -e "$venv/.built" ] && [ -z "$(find CMakeLists.txt pyproject.toml cmake src python -newer "$venv/.built" \
    -not -path '*__pycache__*' -print -quit)" ]
}

build_wheel() {
  if wheel_is_current; then return; fi
  say "Building torchpulse (a few minutes the first time)"
  rm -f dist/torchpulse-*.whl
  mkdir -p build/logs
  local log=build/logs/wheel.log
  if pip wheel --verbose --no-build-isolation --no-deps --wheel-dir dist --config-settings=build-dir=build/release . 2>&1 |
    tee $log | { grep --line-buffered -E '^ *\[[0-9]+/[0-9]+\]|error:|FAILED|Run:|install (lib|cli11)' || true; }; then return; fi
  tail -n 40 $log >&2
  fail "torchpulse could not be built. The whole output is in $log."
}

install_wheel() {
  if wheel_is_current; then return; fi
  pip install --quiet --force-reinstall --no-deps dist/torchpulse-*.whl
  touch "$venv/.built"
}
