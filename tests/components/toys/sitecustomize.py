"""Python runs this at its start when the folder is on PYTHONPATH. It adds each toy's one line."""

from gateway.config.registry import FORMATS, SOURCES, STEPS, TARGETS

SOURCES.references["lines"] = "toys:Lines"
FORMATS.references["pairs"] = "toys:Pairs"
STEPS.references["shout"] = "toys:Shout"
TARGETS.references["log"] = "toys:Log"
