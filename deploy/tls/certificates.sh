#!/usr/bin/env bash
# Usage: certificates.sh FOLDER [DAYS]
# Makes a new authority, and ROLE.pem (certificate and key) for the scheduler, the workers and the clients.
set -euo pipefail
folder=${1:?usage: certificates.sh FOLDER [DAYS]}
days=${2:-365}
if [ -n "$(ls -A "$folder" 2>/dev/null)" ]; then
    echo "$folder is not empty. New certificates would lock out whoever holds the old ones." >&2
    exit 1
fi
umask 077
mkdir -p "$folder"
cd "$folder"

issue() {
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.key"
    openssl req -x509 -new -key "$1.key" -subj "/CN=solarflow $1" -days "$days" -out "$1.pem" "${@:2}"
}
issue ca -addext keyUsage=critical,keyCertSign
for role in scheduler worker client; do
    issue "$role" -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
    cat "$role.key" >>"$role.pem"
    rm "$role.key"
done
# With the authority's key gone, nobody can issue a further certificate.
rm ca.key
