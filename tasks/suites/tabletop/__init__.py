"""This package defines the tabletop suite: capgym's own tasks, for skills that the CaP-Bench benchmark lacks.

Ten tasks are for training, and six are held out, which means that no model is to be trained on them. The split is
fixed, so that a score on the held-out tasks shows how a trained model does on tasks that it has not met.
"""

from capgym.tasks.suite import Suite
from capgym.tasks.suites.tabletop.held_out_tasks import HELD_OUT_TASKS
from capgym.tasks.suites.tabletop.training_tasks import TRAINING_TASKS

SUITES = [
    Suite(name="tabletop", tasks={**TRAINING_TASKS, **HELD_OUT_TASKS}, held_out=frozenset(HELD_OUT_TASKS)),
    Suite(name="tabletop-train", tasks=TRAINING_TASKS),
    Suite(name="tabletop-held-out", tasks=HELD_OUT_TASKS),
]
