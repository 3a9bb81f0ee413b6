"""Each module or folder in this package defines built-in suites of tasks, in a list named `SUITES`.

The catalogue finds them by itself, so adding a suite changes nothing outside this package. A suite that has a success
rule of its own names it twice: on its tasks, which are judged by it, and on its `Suite`, which reports read.
"""
