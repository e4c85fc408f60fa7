"""The workbench is in jobs.py."""

from moralpath.pipeline.jobs import Workbench as Workbench
