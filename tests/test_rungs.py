import random

from hypothesis import given, settings, strategies

from nas.study.rungs import Climber, Rungs

BANDS = [(40, 80), (20, 40), (0, 20)]


def test_standing_is_relative_to_cost():
    rungs = Rungs([1, 4], keep=0.5, bands=[(0, 80)])
    cheap, beaten, best, worst = climbers = [
        Climber(0, 10, [0.5]),
        Climber(1, 79, [0.7]),
        Climber(2, 70, [0.8]),
        Climber(3, 20, [0.1]),
    ]
    promoted = []
    while chosen := rungs.promotion(climbers, progress=1):
        chosen.training = True
        promoted.append(chosen)
    assert promoted == [best, cheap]
    assert not beaten.training
    assert not worst.training


@settings(max_examples=60)
@given(strategies.integers(0, 10**6))
def test_each_bands_best_reaches_the_top_at_a_bounded_price(seed):
    generator = random.Random(seed)
    trials, workers = generator.randint(1, 60), generator.randint(1, 8)
    rungs = Rungs(generator.choice([[1], [1, 4], [1, 3, 9]]), generator.choice([0.25, 0.5]), BANDS)
    climbers, running, merit = [], [], {}
    while True:
        while len(running) < workers:
            chosen = rungs.promotion(climbers, len(climbers) / trials)
            if chosen is None and len(climbers) < trials:
                climbers.append(chosen := Climber(len(climbers), generator.randint(10, 80)))
                merit[chosen] = generator.random()
            if chosen is None:
                break
            chosen.training = True
            running.append(chosen)
        if not running:
            break
        finished = running.pop(generator.randrange(len(running)))
        finished.scores.append(merit[finished])
        finished.training, finished.ended = False, len(finished.scores) == len(rungs.lengths)
        for climber in rungs.hopeless(climbers):
            climber.ended = True

    top = [climber for climber in climbers if len(climber.scores) == len(rungs.lengths)]
    for low, high in BANDS:
        if members := [climber for climber in climbers if low < climber.flops <= high]:
            assert max(members, key=merit.get) in top
    assert len(top) <= rungs.trainings(trials)[-1] + 2 * len(BANDS)


def test_each_kind_sends_its_leader_to_the_top_of_the_dearest_band():
    rungs = Rungs([1, 4], keep=0.1, bands=[(50, 100), (0, 50)])
    dense = [Climber(number, 90, [number], kind="dense") for number in range(2, 12)]
    late = [Climber(number, 90, [number], kind="depthwise") for number in range(2)]
    assert late[1] not in rungs.hopeless(dense + late)
    while climber := rungs.promotion(dense + late, progress=1):
        climber.scores.append(0)
    assert [climber.number for climber in late + dense if len(climber.scores) == 2] == [1, 11]
