"""Random work, kills, crashes and restores around imports: python -m benchmarks.exactness [N [M]]

It runs the seeds from N to M, or only N, or the first 90.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from exactness import Servers, Trial

from .harness import show


def main() -> None:
    ends, report = list(map(int, sys.argv[1:])) or [0, 89], Counter[str]()
    with Servers() as servers:
        for seed in range(ends[0], ends[-1] + 1):
            with TemporaryDirectory() as folder:
                report += Trial(servers, Path(folder), seed).run()
    show(["In the trials", "Count"], sorted(report.items()))
    print("\nAfter each quiet run, the target equalled the source.")


if __name__ == "__main__":
    main()
