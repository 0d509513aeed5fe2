"""Which trials earn a longer training, and which are given up."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field


@dataclass(eq=False)
class Climber:
    """A trial on its way up. It has a score, higher being better, for each rung it finished."""

    number: int
    flops: int
    scores: list[float] = field(default_factory=list)
    training: bool = False
    ended: bool = False
    kind: Hashable = None
    """Short trainings rank networks of one kind, but misjudge one kind against another."""


@dataclass(frozen=True)
class Rungs:
    """Promotes by Pareto standing, without waiting for a rung to fill."""

    lengths: Sequence[int]
    keep: float
    bands: Sequence[tuple[float, float]]
    """Ranges of FLOPs, each of which sends its leader to the top; the first, that of each kind."""

    def promotion(self, climbers: Sequence[Climber], progress: float) -> Climber | None:
        """The trial to train longer now, if any. `progress` is 1 once no new trial will come."""
        for rung in reversed(range(len(self.lengths) - 1)):
            ranked, leaders = self._standings(climbers, rung)
            promoted = sum(len(c.scores) + c.training > rung + 1 for c in ranked)
            places = self.keep * len(ranked)
            settled = progress >= 1 and not any(
                c.training and len(c.scores) <= rung for c in climbers
            )
            # Early leaders are soon overtaken, so most places are held back until the field is in.
            open_places = places if progress >= 1 else (places - len(self.bands)) * progress
            for rank, climber in enumerate(ranked):
                if _waits(climber, rung) and (
                    (settled and climber in leaders)
                    or (promoted + 1 <= open_places and rank < places)
                ):
                    return climber
        return None

    def hopeless(self, climbers: Sequence[Climber]) -> list[Climber]:
        """Waiting trials so far behind that a sampler may as well learn of it now."""
        behind = []
        for rung in range(len(self.lengths) - 1):
            ranked, leaders = self._standings(climbers, rung)
            contenders = max(
                2 * len(self.bands), len(leaders), math.ceil(2 * self.keep * len(ranked))
            )
            behind += [climber for climber in ranked[contenders:] if _waits(climber, rung)]
        return behind

    def trainings(self, trials: int) -> list[int]:
        """How many trainings to expect on each rung."""
        counts = [trials]
        for _ in self.lengths[1:]:
            counts.append(min(counts[-1], max(len(self.bands), int(self.keep * counts[-1]))))
        return counts

    def _standings(
        self, climbers: Sequence[Climber], rung: int
    ) -> tuple[list[Climber], set[Climber]]:
        """Band leaders first, then by the distance to the best score at no higher cost."""
        peers = sorted((c for c in climbers if len(c.scores) > rung), key=lambda c: c.flops)
        eligible = [c for c in peers if not c.ended or len(c.scores) > rung + 1]
        bands = [[c for c in eligible if low < c.flops <= high] for low, high in self.bands]
        kinds = [[c for c in bands[0] if c.kind == kind] for kind in {c.kind for c in bands[0]}]
        leaders = {max(own, key=lambda c: c.scores[rung]) for own in (*bands, *kinds) if own}
        gaps, best = {}, -math.inf
        for climber in peers:
            best = max(best, climber.scores[rung])
            gaps[climber] = best - climber.scores[rung]
        return sorted(peers, key=lambda c: (c not in leaders, gaps[c], -c.scores[rung])), leaders


def _waits(climber: Climber, rung: int) -> bool:
    return len(climber.scores) == rung + 1 and not climber.training and not climber.ended
