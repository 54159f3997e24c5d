"""Side-by-side measurements. Run a module of this package from the repository's folder."""

import sys
from pathlib import Path

# The benchmarks start their servers the way the tests do.
sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
