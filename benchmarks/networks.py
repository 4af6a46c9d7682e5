"""Fresh and adapted networks on real profiles that they did not see: python -m benchmarks.networks"""

import sys

import numpy as np

import solarflow as sf
from benchmarks.timing import REAL_DATA, header, machine, row
from solarflow.nn.cache import SHIPPED

import slits
from synthetic import PLAIN

UNEVEN = [16, 21, 24, 26, 28, 30, 32, 34, 37, 42, 62, 67, 71, 73, 75, 77, 79, 82, 85, 90]


def field_rms(model, obs, where=None):
    result, fit, _ = sf.evaluate(model, obs)
    return f"{sf.compare(result, fit, 'field_strength', where).rms.item():.0f}"


def whole_map():
    cube, instrument = slits.intensity_and_circular(REAL_DATA)
    model = sf.train(instrument, weights=[0.2, 0, 0, 1], epochs=30, cache=False)
    report = sf.adapt(model, cube).report
    row("Map of I and V, 30 epochs, held-out fifth", *model.report.values(), f"{report['held_out_rms_before']:.0f}")
    row("The same, adapted to the rest", *list(report.values())[:2], f"{report['held_out_rms_after']:.0f}")


def main():
    print(machine())
    header("Network alone, real profiles", "Training, s", "Waiting for batches, s", "Field against the fit, G rms")
    profiles, instrument, _, _ = slits.real(REAL_DATA)
    model = sf.train(instrument.take(np.array(UNEVEN)), fixed=PLAIN, cache=False)
    row(
        "New uneven grid of 20 points, plain",
        *model.report.values(),
        field_rms(model, profiles[-768:, :, UNEVEN], True),
    )

    scan, shipped = sf.open_stokes(REAL_DATA / "hinode-sunspot").compute(), SHIPPED / "hinode-sp.safetensors"
    for seen, unseen in ((352, 354), (354, 352)):
        adapted, obs = sf.adapt(shipped, scan.sel(x=seen)), scan.sel(x=unseen)
        row(f"Shipped, on slit {unseen}", "", "", field_rms(shipped, obs))
        row(f"The same, adapted to slit {seen}", *list(adapted.report.values())[:2], field_rms(adapted, obs))
    whole_map()
    row(
        "New for Hinode, both slits",
        *(model := sf.train(scan, cache=False)).report.values(),
        field_rms(model, scan),
    )


if __name__ == "__main__":
    main() if REAL_DATA.is_dir() else sys.exit(f"There are no real data at {REAL_DATA}.")
