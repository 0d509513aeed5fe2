"""Writes the solar cells' table for *defect or not*, beside their own.

python benchmarks/solar_cells.py elpv-dataset/src/elpv_dataset/data
"""

import csv
import sys
from pathlib import Path


def main() -> None:
    folder = Path(sys.argv[1])
    with (folder / "defects.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "type"])
        for line in (folder / "labels.csv").read_text().splitlines():
            path, probability, kind, *_ = line.split()
            table.writerow([path, "defect" if float(probability) >= 0.5 else "sound", kind])


if __name__ == "__main__":
    main()
