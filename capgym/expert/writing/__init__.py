"""This package writes the code of the expert's steps. Start at `writer.py`.

Apart from pixels, every number in that code is a constant of these modules. All else is measured by the primitives.
"""
