# Sourced by .ci/run: a browser for tests/test_explorer.py. With SOLARFLOW_BROWSER set, that test cannot skip.
if [ "${CI:-}" = true ]; then
    if ! command -v chromium >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
    fi
    export SOLARFLOW_BROWSER=chromium
fi
