"""How often equal checkpoints get different ranks, and how often a worse one is found.

python tests/perf/ranking.py [RANKINGS]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from simulation import NOISES, simulate_rankings

if __name__ == "__main__":
    rankings = int(sys.argv[1]) if sys.argv[1:] else 4000
    for noise in NOISES:
        shares = {n: simulate_rankings(rankings, 5, noise, n) for n in (12, 30, 300)}
        print(
            f"five equal, {noise}:", *(f"{n} pages {s:.1%};" for n, s in shares.items()), flush=True
        )
    for drop in (3, 4, 5):
        share = simulate_rankings(rankings // 4, drop=drop)
        print(f"one of five worse by {drop} standard errors, 30 pages: {share:.0%}", flush=True)
