"""Print each random network that `wrap` reads wrongly or does not read, and then the counts.

PYTHONPATH=tests python -m support.random_networks 0 40
PYTHONPATH=tests python -m support.random_networks 17 1 heads=one norm=squash
"""

import argparse
from ast import literal_eval
from collections import Counter
from dataclasses import replace

from support.random_networks.checks import CHECKS, NOT_READ, RIGHT, WRONG, judge
from support.random_networks.habits import CHOICES, Habits


def fixed_habit(text):
    name, _, value = text.partition("=")
    if name not in CHOICES:
        return name, literal_eval(value)
    choices = {str(choice): choice for choice in CHOICES[name]}
    if value not in choices:
        raise argparse.ArgumentTypeError(f"{name} is one of {list(choices)}")
    return name, choices[value]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("fixed", nargs="*", type=fixed_habit, metavar="HABIT=VALUE")
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        habits = replace(Habits.draw(seed), **dict(arguments.fixed))
        verdicts = judge(habits, seed)
        counts.update((part, verdict.outcome) for part, verdict in verdicts.items())
        if any(verdict.outcome != RIGHT for verdict in verdicts.values()):
            print(f"seed {seed}: {habits}", flush=True)
        for part, (outcome, why) in verdicts.items():
            if outcome != RIGHT:
                print(f"  {outcome}: {part}: {why}")
    for part in CHECKS:
        tally = (f"{counts[part, outcome]} {outcome}" for outcome in (RIGHT, NOT_READ, WRONG))
        print(f"{part}: {', '.join(tally)}")


if __name__ == "__main__":
    main()
