"""The side of the bridge that runs beside the arm, and keeps it safe whatever a client sends."""
