#!/usr/bin/env bash
# Usage: scheduler.sh HOST [options of dask scheduler]
set -euo pipefail
source "$(dirname "$0")/environment.sh"
# Dask's HTTP routes are neither encrypted nor authenticated, so they stay on loopback.
exec dask scheduler --protocol tls --host "${1:?usage: scheduler.sh HOST [options]}" \
    --no-dashboard --dashboard-address 127.0.0.1:0 "${@:2}"
