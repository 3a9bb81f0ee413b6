"""Each module or folder in this package defines built-in suites of tasks, in a list named `SUITES`.

`capgym.tasks.catalogue` finds them by itself, so adding a suite changes nothing outside this package.
"""
