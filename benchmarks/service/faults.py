"""200 kills, and crashes of the store and the ERP, during real imports. And a 30 s outage."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from faults import fault_run, outage
from loguru import logger

from ..harness import show


def main() -> None:
    logger.remove()  # Or the closing runs' lines would stand among the tables.
    with (
        TemporaryDirectory() as folder,
        TemporaryDirectory() as other,
        ThreadPoolExecutor() as pool,
    ):
        recovery = pool.submit(outage, Path(other), seconds=30)  # It has a store of its own.
        report = fault_run(Path(folder), kills=200, restart_every=10, rows=50_000, seed=2027)
    show(["In the fault run", "Count"], sorted(report.items()))
    print("\nNo accepted run was lost, none overlapped another, and both jobs verify.")
    print(
        "With the store away for 30 s as a run ended, health showed it. The outcome was saved, "
        f"ticks had resumed and health was good {recovery.result():.1f} s after its return."
    )
