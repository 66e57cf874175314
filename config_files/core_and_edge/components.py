"""The two components, in units of the core's heat capacity and the field lines' length."""

import csv
from pathlib import Path

from libmuscle import Instance, Message
from ymmsl import Operator


def core():
    """Heated, and cooled by a flux that follows its excess over the edge's temperature."""
    instance = Instance({Operator.O_I: ["heat_flux"], Operator.S: ["edge_temperature"]})
    while instance.reuse_instance():
        heating, confinement_time, time_step = (
            instance.get_setting(name, "float")
            for name in ("heating", "confinement_time", "time_step")
        )
        temperature, edge_temperature, rows = 0.0, 0.0, []
        for step in range(instance.get_setting("steps", "int")):
            flux = (temperature - edge_temperature) / confinement_time
            instance.send("heat_flux", Message(step * time_step, data=flux))
            edge_temperature = instance.receive("edge_temperature").data
            temperature += time_step * (heating - flux)
            rows.append([(step + 1) * time_step, temperature, edge_temperature])
        with Path("temperatures.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["time", "core", "edge"], *rows])


def edge():
    """Conducts the flux to a cold wall by Spitzer's law, and settles within a step of the core."""
    instance = Instance({Operator.F_INIT: ["heat_flux"], Operator.O_F: ["edge_temperature"]})
    while instance.reuse_instance():
        flux = instance.receive("heat_flux")
        conductivity = instance.get_setting("conductivity", "float")
        temperature = (3.5 * max(flux.data, 0.0) / conductivity) ** (2 / 7)
        instance.send("edge_temperature", Message(flux.timestamp, data=temperature))
