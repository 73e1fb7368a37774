"""From the workers' reports to alerts, once a second and with no I/O.

`measure` makes one view of each route; `findings` lists the conditions that hold; `lifecycle` joins
them by cause into incidents; `notices` decides who is told; `wording` writes the alert. `watch` runs
these in order.
"""
