"""This package is the bridge's server, which runs beside the arm and enforces its limits whatever a client sends.

`server` has the sockets and the threads, and hands each request to `request_handler`. A motion is checked in advance
by `command_checks`, waits in the `interlock` for its first heartbeat, and is then run by the `control_loop`, which
checks each setpoint again in `servos`.
"""
