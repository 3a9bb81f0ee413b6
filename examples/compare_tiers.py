"""One model at two tiers, compared seed by seed: python examples/compare_tiers.py MODEL BASE_URL"""

import sys

from capgym.agents import ChatAgent, Model
from capgym.bench import bench
from capgym.runs import compare

agent = ChatAgent(Model(sys.argv[1], sys.argv[2]))
high, low = (bench("capbench/lift", range(3), f"runs/{tier}", agent=agent, tier=tier) for tier in ("S2", "S3"))
print(f"Successes: {high.overall.successes} at S2, and {low.overall.successes} at S3.")
print(compare(high, low).overall)
