"""Speed, quality and memory, as ratios within one run. See docs/performance.md."""

import sys
from pathlib import Path

# The synthetic set and the real slits are those of the tests.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
