"""How many kernels one training step launches on a GPU, counted without one.

    python benchmarks/kernels.py

The step is captured on the tests' stand-in for a GPU, whose `Graph.kernels` says how it counts.
The libraries below torch may split an operation further.
"""

import sys
from pathlib import Path

from search_spaces import Architecture, cost
from search_spaces.budget import format_amount
from search_spaces.fronts import FOUND

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def main() -> None:
    from test_meta_device import fitted, kernels

    families = "inception_v1", "inception_v3", "inception_v4", "inception_mobile"
    networks = {family: fitted(family) for family in families}
    networks["cifar10_4820k"] = Architecture.from_json(FOUND["cifar10_4820k"].read_bytes())
    for name, architecture in networks.items():
        counts, flops = kernels(architecture), format_amount(cost(architecture).flops)
        most = ", ".join(f"{count} {operation}" for operation, count in counts.most_common(8))
        print(f"{name:18}{flops:>6} FLOPs {counts.total():5} kernels: {most}", flush=True)


if __name__ == "__main__":
    main()
