# Sourced by .ci/run: installs SeaweedFS, whose S3 server tests/test_s3.py starts on loopback.
if ! command -v weed >/dev/null; then
    micromamba create --quiet --yes --prefix "$scratch/seaweedfs" --channel conda-forge seaweedfs
    export PATH=$PATH:$scratch/seaweedfs/bin
fi
weed version
