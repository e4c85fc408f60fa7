"""Jobs, their keys, and the Lightning loops that run them. It knows no method and no measurement.

The names here are what it takes to write a job.
"""

from moralpath.pipeline.jobs import Job, Workbench, derived, found
from moralpath.pipeline.study import Study, once_per_study
from stores import Array, Contents

__all__ = ["Array", "Contents", "Job", "Study", "Workbench", "derived", "found", "once_per_study"]
