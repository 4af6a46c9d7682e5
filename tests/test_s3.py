"""Input and output on a real S3 server: SeaweedFS, on loopback."""

import json
import logging
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import xarray as xr
from upath import UPath

import solarflow as sf
from solarflow.io.lazy_arrays import files_read
from solarflow.jobs import driver
from solarflow.storage.locations import create, locate, read_json

import faults
import slits
from faults import assert_whole, computed, maps, until

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
pytestmark = [
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH; see .ci/servers.sh"),
    pytest.mark.usefixtures("bucket", "threads"),
]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    options = {
        **ports,
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        **{"dir": folder, "s3.config": folder / "users.json", "s3.port.iceberg": 0, "master.telemetry": "false"},
        **{"master.volumeSizeLimitMB": 64, "master.raftHashicorp": "true", "master.electionTimeout": "1s"},
    }
    with (
        faults.process("weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")

        def listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                return True

        until(listening)
        UPath("s3://sun").fs.mkdir("sun")
        yield locate("s3://sun")


def test_files_to_cube_to_maps_and_no_secret_anywhere(bucket, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for index in (0, 1):
        file = slits.write(tmp_path, slits.counts(20, seed=index), index)
        (bucket / "scan" / file.name).write_bytes(file.read_bytes())
    sf.jobs.convert("s3://sun/scan", "s3://sun/cube.zarr")
    output = UPath("s3://sun/maps.zarr", key=KEY, secret=SECRET)
    sf.jobs.invert("s3://sun/cube.zarr", output)
    expected = sf.invert(sf.open_stokes(tmp_path)).compute()
    xr.testing.assert_identical(xr.open_zarr("s3://sun/maps.zarr").compute(), expected)
    assert sf.jobs.invert("s3://sun/cube.zarr", output).resumed == 40
    with pytest.raises(FileExistsError, match="overlaps the input"):
        sf.jobs.write(xr.open_zarr("s3://sun/maps.zarr"), output, overwrite=True)
    written = b"".join(bucket.fs.cat("sun/maps.zarr", recursive=True, on_error="omit").values())
    assert b"field_strength" in written
    assert not [secret for secret in (KEY, SECRET) if secret.encode() in written or secret in caplog.text]


def test_a_job_fails_resumes_and_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_RETRY_SECONDS", 0.01)
    store = "s3://sun/resumed.zarr"
    (tmp_path / "break-3").touch()
    with pytest.raises(sf.jobs.JobError, match="as arranged"):
        sf.jobs.write(maps(tmp_path, 6), store)
    assert list(sf.jobs.status(store).failures) == ["y 0:5, x 6:8"]
    (tmp_path / "break-3").unlink()
    computed(tmp_path)
    sf.jobs.write(maps(tmp_path, 6), store)
    assert computed(tmp_path) == [3]
    assert_whole(store, 6)
    (tmp_path / "break-1").touch()
    with pytest.raises(sf.jobs.JobError, match="untouched"):
        sf.jobs.write(maps(tmp_path, 2, seed=1), store, overwrite=True)
    assert_whole(store, 6)
    (tmp_path / "break-1").unlink()
    sf.jobs.write(maps(tmp_path, 2, seed=1), store, overwrite=True)
    assert_whole(store, 2, seed=1)
    assert len(list(locate(f"{store}/flux/c/0").iterdir())) == 2


def test_damage_is_named_and_mended(bucket, tmp_path):
    store = bucket / "damaged.zarr"
    sf.jobs.write(maps(tmp_path, 3), store)
    (store / "flux/c/0/1").unlink()
    (store / "double/c/0/2").write_bytes(b"other bytes, and no checksum")
    with pytest.raises(sf.SolarflowError, match="flux/c/0/1 is missing"):
        sf.open_maps(store)
    computed(tmp_path)
    sf.jobs.write(maps(tmp_path, 3), store)
    assert computed(tmp_path) == [1, 2]
    assert sf.open_maps(store).compute().equals(maps("/nowhere", 3).compute())


def test_brackets_in_a_name_reach_no_other_store(bucket, tmp_path):
    for name, seed in [("run1", 0), ("run[12]", 1), ("run[12]", 2)]:
        sf.jobs.write(maps(tmp_path, 2, seed=seed), f"s3://sun/{name}/maps.zarr", overwrite=True)
    assert_whole("s3://sun/run1/maps.zarr", 2)
    assert sf.open_maps("s3://sun/run[12]/maps.zarr").compute().equals(maps("/nowhere", 2, seed=2).compute())


def test_one_job_at_a_time(bucket, tmp_path):
    create(bucket / "once")
    with pytest.raises(FileExistsError):
        create(bucket / "once")
    store = "s3://sun/held.zarr"
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(sf.jobs.write, maps(tmp_path), store)
        try:
            until(lambda: faults.done(store))
            with pytest.raises(sf.SolarflowError, match="Another job"):
                sf.jobs.write(maps(tmp_path), store)
            assert sf.jobs.cancel(store).state == "cancelled"
        finally:
            (tmp_path / "hold").unlink()


def test_what_is_refused(bucket, tmp_path):
    (bucket / "papers/thesis.tex").write_bytes(b"years of work")
    with pytest.raises(FileExistsError, match="not a solarflow store"):
        sf.jobs.write(maps(tmp_path), "s3://sun/papers", overwrite=True)
    for place in (f"s3://{KEY}:{SECRET}@sun/a.zarr", UPath("s3://sun/a.zarr", key=KEY, secret=f"{SECRET}-mistyped")):
        with pytest.raises(sf.SolarflowError, match=r"credentials|Cannot reach") as caught:
            sf.jobs.write(maps(tmp_path), place)
        assert SECRET not in str(caught.value)


def test_a_record_is_read_while_it_is_being_replaced(bucket):
    def beat(number):
        bucket.fs.pipe_file("sun/heartbeat.json", json.dumps({"done": number}).encode())

    beat(0)
    with ThreadPoolExecutor(1) as pool:
        beats, seen = [pool.submit(beat, number) for number in range(100)], set()
        while not beats[-1].done():
            seen.add(read_json(bucket / "heartbeat.json")["done"])
    assert len(seen) > 1


def test_an_input_store_is_watched_with_its_own_credentials(bucket, tmp_path):
    sf.jobs.write(maps(tmp_path, 1), "s3://sun/private.zarr")
    store = locate(UPath("s3://sun/private.zarr", key=KEY, secret=SECRET))
    assert files_read(sf.open_maps(store)) == [store]  # places with other options are not equal
