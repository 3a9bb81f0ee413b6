"""LIBERO and LIBERO-PRO, built from their authors' files. Nothing here is imported until such a task is loaded."""
