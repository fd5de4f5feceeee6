"""Arguments and terminal output."""

from fedretina.core.machine import keep_to_usable_cores, let_idle_threads_sleep

# Before NumPy is imported, which would start a thread for every core of a container's host.
keep_to_usable_cores()
let_idle_threads_sleep()
